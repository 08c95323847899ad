"""The UCX and Open MPI plugins, as far as they go with no RDMA device."""
import itertools
import json

from common import CONDA, OVER_OFI, PINDOWN, PROGRAMS, SCENES, Case

ALONE = {"PINDOWN_UCX_SELF": "yes", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self", "UCX_TLS": "self",
         "OMPI_MCA_ess_singleton_isolated": "1"}


class Plugins(Case):
    def test_contracts_on_debians_stacks(self):
        self.assertEqual(self.call(PINDOWN, "run", PROGRAMS / "plugin_tests", env=ALONE).stderr, "")

    def test_contracts_on_ucx_1_22_and_open_mpi_5(self):
        done = self.call(PINDOWN, "run", PROGRAMS / "plugin_tests", env={**ALONE, **self.conda("openmpi-5.0")})
        self.assertEqual(done.stderr, "")
        self.assertNotIn("SKIPPED", done.stdout)

    def test_the_stacks_own_tools_list_us(self):
        self.assertIn("Memory domain: pindown", self.call(PINDOWN, "run", "ucx_info", "-d").stdout)
        listing = self.call(PINDOWN, "run", "ompi_info", "--param", "rcache", "pindown").stdout
        self.assertIn("rcache_pindown_max_bytes", listing)

    def ucp_map(self, **env):
        """Has UCP map memory. Returns what we said, whether its own cache was on, and our misses."""
        done = self.call(PINDOWN, "run", "--stats", self.folder, CONDA / "ucx-1.22/bin/ucx_info", "-u", "r", "-m", "1M",
                         env={**ALONE, **self.conda("ucx-1.22"), "UCX_LOG_LEVEL": "debug", **env})
        [file] = self.folder.iterdir()
        return done.stderr, "rcache_mp" in done.stdout, json.loads(file.read_text())["misses"]

    def test_known_ucx_loses_its_own_cache(self):
        said, own_cache, misses = self.ucp_map()
        self.assertEqual((said, own_cache), ("", False))
        self.assertGreater(misses, 0)

    def test_unknown_ucx_keeps_its_own_cache_and_is_named_once(self):
        self.assertEqual(self.ucp_map(LD_PRELOAD=PROGRAMS / "libfuture_ucx.so"),
                         ("pindown: UCX keeps its own cache, because this release does not know UCX 1.99\n", True, 0))

    def test_failed_endpoint_cancels_its_send_with_or_without_ucxs_cache(self):
        for version, own_cache in itertools.product(("ucx-1.19", "ucx-1.22"), ({}, {"UCX_RCACHE_ENABLE": "y"})):
            with self.subTest(version=version, own_cache=own_cache):
                env = {**ALONE, **self.conda(version), **own_cache, "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"}
                done = self.call(PINDOWN, "run", PROGRAMS / "failing_endpoint", env=env, timeout=60)
                self.assertEqual(done.stdout, "Request canceled\n")

    def test_open_mpi_over_ofi_under_each_allocator(self):
        for allocator in ("", "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"):
            with self.subTest(allocator):
                monitor = "strict" if "tcmalloc" in allocator else "auto"
                flags = [*OVER_OFI, "-x", f"LD_PRELOAD={allocator}", "-x", f"PINDOWN_MONITOR={monitor}"]
                self.assert_fresh_and_cached(*self.mpi(flags, PROGRAMS / "mpi_staleness", *SCENES), SCENES)

    def test_open_mpi_beside_its_patcher_and_ucxs_hooks(self):
        for order in ("pindown,ucx", "ucx,pindown", "pindown,ompi", "ompi,pindown"):
            with self.subTest(order):
                rival = ["env", f"RIVAL_ORDER={order}", "PINDOWN_MONITOR=hybrid", "sh", "-c",
                         f'LD_PRELOAD="$LD_PRELOAD:{PROGRAMS}/librival_hooks.so" exec "$@"', "sh"]
                flags = [*OVER_OFI, "-x", "OMPI_MCA_memory=patcher"]
                done, ranks = self.mpi(flags, *rival, PROGRAMS / "mpi_staleness", *SCENES)
                self.assertEqual(done.stderr.count("keeping your OMPI_MCA_memory"), 2)
                done.stderr = ""
                self.assert_fresh_and_cached(done, ranks, SCENES)

    def test_open_mpi_parameter_sets_the_budget(self):
        done, ranks = self.mpi([*OVER_OFI, "--mca", "rcache", "pindown", "--mca", "rcache_pindown_max_bytes", "3M"],
                               PROGRAMS / "mpi_staleness", "many")
        self.assert_fresh_and_cached(done, ranks, ["many"])
        self.assertEqual([(rank["max_bytes"], rank["evictions"] > 0) for rank in ranks], [(3 << 20, True)] * 2)
