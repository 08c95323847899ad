"""The UCX and Open MPI plugins, as far as they go with no RDMA device."""
import itertools
import json
import os
import re
import unittest

from common import ALLOCATORS, ALONE, BUILD, CONDA, OVER_OFI, PINDOWN, PROGRAMS, RUNS, SCENES, Case, is_at_least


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

    @unittest.skipIf(is_at_least("ucx", "1.17"), "its program calls the cache of UCX 1.16 and before")
    def test_guards_contracts_and_its_two_races(self):
        done = self.call(PINDOWN, "run", "--stats", self.folder, PROGRAMS / "guard_tests",
                         env={"PINDOWN_UCX": " Guard"})
        self.assertEqual(done.stderr, "")
        stats = json.loads(next(self.folder.iterdir()).read_text())
        self.assertEqual((stats["hits"] > 5, stats["regions"], stats["stacks"][0]["way"]), (True, 0, "guard"))
        # Beside the plugin, these caches stand for those of UCC.
        _, stats = self.with_stats(PROGRAMS / "guard_tests", env=ALONE)
        self.assertEqual([(stack["name"][8:], stack["way"]) for stack in stats["stacks"]],
                         [("", "plugin"), (", other caches", "guard")])
        self.call(PROGRAMS / "guard_tests", "--gtest_filter=*HitsUntil*", status=1)

    def test_guards_contracts_and_its_two_races_on_the_newest_ucx(self):
        stats = self.with_stats(PROGRAMS / "newest_guard_tests",
                                env={**self.conda("ucx-1.22"), "PINDOWN_UCX": "guard"})[1]
        self.assertEqual([(stack["name"], stack["way"]) for stack in stats["stacks"]], [("UCX 1.22", "guard")])
        self.call(PROGRAMS / "newest_guard_tests", "--gtest_filter=*HitsUntil*", status=1)

    def ucp_map(self, *prefix, **env):
        """Has UCP map memory. Returns what we said, whether its own cache was on, the way, and whether we counted."""
        stats = self.folder / f"stats-{next(RUNS)}"
        done = self.call(*prefix or [PINDOWN, "run", "--stats", stats], CONDA / "ucx-1.22/bin/ucx_info", "-u", "r",
                         "-m",
                         "1M", env={**ALONE, **self.conda("ucx-1.22"), "UCX_LOG_LEVEL": "debug", "PINDOWN_STATS": stats,
                                    **env})
        [stats] = [json.loads(file.read_text()) for file in stats.iterdir()]
        return done.stderr, "rcache_mp" in done.stdout, stats["stacks"][0]["way"], stats["misses"] > 0

    def test_each_way_of_serving_ucx(self):
        gpu = {"LD_LIBRARY_PATH": f"{self.conda('ucx-1.22')['LD_LIBRARY_PATH']}:{PROGRAMS / 'cuda'}"}
        future = {"LD_PRELOAD": PROGRAMS / "libfuture_ucx.so"}
        for env, way in [({}, "plugin"), ({"PINDOWN_UCX": "guard"}, "guard"), ({"UCX_RCACHE_ENABLE": "y"}, "guard"),
                         (gpu, "guard"), ({**gpu, "PINDOWN_UCX": "plugin"}, "plugin"), (future, "guard"),
                         ({"PINDOWN_UCX": "OFF"}, "stock")]:
            with self.subTest(env):
                self.assertEqual(self.ucp_map(**env), ("", way != "plugin", way, way != "stock"))

    def test_ucx_keeps_its_cache_where_we_cannot_serve_and_is_named_once(self):
        agent = [PINDOWN, "run", "--agent"]
        future = {"LD_PRELOAD": PROGRAMS / "libfuture_ucx.so"}
        for env, why in [({"PINDOWN_MAX_BYTES": "lots"}, "PINDOWN_MAX_BYTES"), ({"PINDOWN_UCX": "fast"}, "give auto"),
                         ({**future, "PINDOWN_MONITOR": "none"}, "failed its trial")]:
            with self.subTest(env):
                said, *rest = self.ucp_map(*agent, **env)
                self.assertRegex(said, rf"\Apindown: UCX 1.\d+ keeps its own cache, because .*{why}.*\n\Z")
                self.assertEqual(rest, [True, "stock", False])

    def test_rank_and_local_size_come_from_each_launcher(self):
        slurm = {"SLURM_PROCID": 9, "SLURM_STEP_NUM_TASKS": 11, "SLURM_STEP_TASKS_PER_NODE": "4(x2),3",
                 "SLURM_NODEID": 2}
        hydra = {"PMI_RANK": 5, "PMI_SIZE": 8, "MPI_LOCALNRANKS": 2}
        for env, place in [(slurm, [9, 11, 3]), ({**slurm, "SLURM_NODEID": 1}, [9, 11, 4]), ({**slurm, **hydra}, [5, 8,
                                                                                                                  2]),
                           ({"PALS_RANKID": 7, "PALS_LOCAL_SIZE": 4}, [7, None, 4]),
                           ({**slurm, "PALS_RANKID": 7, "PMI_LOCAL_SIZE": 5}, [7, None, 5]),
                           ({**slurm, "PALS_RANKID": 6, "FLUX_TASK_RANK": 6, "FLUX_JOB_SIZE": 7, "FLUX_JOB_NNODES": 2},
                            [6, 7, 4]),
                           ({**slurm, "SLURM_STEP_TASKS_PER_NODE": "x"}, [9, 11, 1])]:
            with self.subTest(env):
                stats = self.folder / f"stats-{next(RUNS)}"
                self.call(PINDOWN, "run", "--stats", stats, "ucx_info", "-d", env={**ALONE, **env})
                stats = json.loads(next(stats.iterdir()).read_text())
                self.assertEqual([stats[name] for name in ("rank", "ranks", "local_ranks")], place)
        _, ranks = self.mpi([], "env", "-u", "OMPI_COMM_WORLD_RANK", "ucx_info", "-d", env=ALONE)  # by PMIx alone
        self.assertEqual([(rank["rank"], rank["ranks"], rank["local_ranks"]) for rank in ranks], [(0, 2, 2), (1, 2, 2)])

    def test_open_mpis_parameter_file_stands(self):
        (self.folder / ".openmpi").mkdir()
        for line, way in (("rcache = grdma", []), (f"mca_base_component_path = SYSTEM_DEFAULT:{self.folder}",
                                                   ["component"])):
            with self.subTest(line):
                (self.folder / ".openmpi/mca-params.conf").write_text(f"{line}\nmpi_leave_pinned = 1\n")
                done, ranks = self.mpi(OVER_OFI, PROGRAMS / "mpi_staleness", "munmap", env={"HOME": self.folder})
                self.assertEqual(done.stdout, "munmap: 0 wrong of 12\n")
                # Open MPI 5's launcher turns the file into variables, and one that keeps us out earns a warning.
                self.assertNotRegex(done.stderr, "pindown: (?!keeping your OMPI_MCA_rcache=grdma)")
                self.assertEqual([stack["way"] for stack in ranks[0]["stacks"]], way)
        listing = self.call(PINDOWN, "run", "ompi_info", "--all", "--parsable", env={"HOME": self.folder}).stdout
        self.assertIn(f'mca_base_component_path:value:"SYSTEM_DEFAULT:{self.folder}"', listing)

    def test_open_mpi_gets_its_own_cache_under_ibv_fork_init(self):
        done, ranks = self.mpi(OVER_OFI, PROGRAMS / "mpi_staleness", "munmap", env={"RDMAV_FORK_SAFE": 1})
        self.assertEqual((done.stdout, done.stderr), ("munmap: 0 wrong of 12\n", ""))
        self.assertEqual([(rank["stacks"][0]["way"], rank["misses"]) for rank in ranks], [("stock", 0)] * 2)

    def test_costly_uncached_registrations_warn_once_with_the_remedy(self):
        done = self.call(PINDOWN, "run", PROGRAMS / "plugin_tests", "--gtest_filter=*Costly",
                         "--gtest_also_run_disabled_tests", env=ALONE)
        self.assertRegex(done.stderr, r"\Apindown: rank 0 has made 10.. registrations, .* shared .*KEEP_SHARED.*\n\Z")

    def test_libfabric_gets_the_current_version_of_its_calls_on_an_old_glibc(self):
        if os.confstr("CS_GNU_LIBC_VERSION") >= "glibc 2.38":
            self.skipTest("what is built on glibc 2.38 or later does not load on 2.34")
        libc = self.conda("sysroot_linux-64-2.34")["LD_LIBRARY_PATH"].parent / "x86_64-conda-linux-gnu/sysroot/lib64"
        libfabric = self.conda("mpich-5.0")["LD_LIBRARY_PATH"]
        done = self.call(PINDOWN, "run", libc / "ld-linux-x86-64.so.2", "--library-path", f"{libc}:{libfabric}",
                         PROGRAMS / "open_fabric")
        self.assertEqual((done.stdout, done.stderr), ("2.34\n", ""))

    def test_nothing_needs_the_systems_libstdcxx(self):
        for file in [PINDOWN, BUILD / "lib/libpindown.so", *(BUILD / "lib/pindown").glob("*.so")]:
            self.assertNotRegex(self.call("readelf", "-d", file).stdout, "libstdc|libpmix", file)
        self.assert_fresh_and_cached(*self.mpi(OVER_OFI, PROGRAMS / "mpi_staleness", "discard",
                                               env=self.conda("libstdcxx-ng-9")), ["discard"])

    def test_no_library_of_ours_loads_a_libibverbs_ahead_of_the_stacks_own(self):
        ours = [BUILD / "lib/libpindown.so", *(BUILD / "lib/pindown").glob("*.so")]
        self.assertEqual([file.name for file in ours if "libibverbs" in self.call("ldd", file).stdout], [])

    def test_check_compares_a_job_with_and_without_us(self):
        launcher = ["--", "mpirun", "--oversubscribe", "--tag-output", "-n", 2, *OVER_OFI]
        done = self.call(PINDOWN, "check", "--mpi", *launcher, cwd=self.folder, status=None)
        self.assertRegex(done.stdout, r"(?s)Open MPI \d.\d: component.*\ndiscarded +0 of 36 +0 of 36 .*\ndev_shm ")
        for kind in ("temporary", "rma_window", "shared_anon", "sysv", "spawned"):
            self.assertRegex(done.stdout, rf"\n{kind} +\d+ of 36 +0 of 36 ")
        # Only a time can differ by chance.
        self.assertEqual(re.findall("worse: (?!slower).*", done.stdout), [])
        self.assertEqual(done.returncode, "worse: slower" in done.stdout)
        self.assertRegex(done.stdout, r"\AYour MPI sent \w+ wrong messages? of \d+ without pindown")
        self.assertEqual(list(self.folder.iterdir()), [])
        for arguments, words in [([], "needs a launcher"), (["--mpicc", "false", *launcher], "cannot build"),
                                 (["--", "no-such-launcher"], "even without pindown")]:
            self.assertIn(words, self.call(PINDOWN, "check", "--mpi", *arguments, cwd=self.folder, status=2).stderr)

    def test_check_fails_when_we_are_worse(self):
        launcher = self.folder / "it's a launcher"
        launcher.write_text('#!/bin/sh\ncase $2 in *=yes) n=1;; *) n=36;; esac\necho pindown-check reused 0 36 $n 5\n')
        launcher.chmod(0o755)
        report = json.loads(self.call(PINDOWN, "check", "--mpi", "--json", "--", launcher, cwd=self.folder,
                                      status=1).stdout)
        self.assertEqual((report["worse"], report["verdicts"]), (True, {"reused": "worse: registers more"}))

    def test_check_ends_a_job_that_hangs(self):
        launcher = self.folder / "launcher"
        launcher.write_text('#!/bin/sh\ncase $2 in *=no) exec sleep 600;; esac\necho pindown-check reused 0 36 1 5\n')
        launcher.chmod(0o755)
        done = self.call(PINDOWN, "check", "--mpi", "--timeout", 2, "--", launcher, cwd=self.folder, status=1)
        self.assertRegex(done.stdout, "(?s)worse: not finished.*ended after 2 seconds")

    def test_check_says_when_the_job_never_reached_us(self):
        launcher = self.folder / "launcher"
        launcher.write_text('#!/bin/sh\necho pindown-check discarded 0 36 0 5\n')
        launcher.chmod(0o755)
        done = self.call(PINDOWN, "check", "--mpi", "--", launcher, cwd=self.folder, status=3)
        self.assertIn("This run proves nothing", done.stdout)
        self.assertNotIn("never worse", done.stdout)

    def test_failed_endpoint_cancels_its_send_with_or_without_ucxs_cache(self):
        for version, own_cache in itertools.product(("ucx-1.19", "ucx-1.22"), ({}, {"UCX_RCACHE_ENABLE": "y"})):
            with self.subTest(version=version, own_cache=own_cache):
                env = {**ALONE, **self.conda(version), **own_cache, "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"}
                done, stats = self.with_stats(PROGRAMS / "failing_endpoint", env=env, timeout=60)
                self.assertEqual(done.stdout, "Request canceled\n")
                if version == "ucx-1.22" and not own_cache:
                    self.assertEqual(stats["hits"], 0, "a key outlived the failure")

    def test_open_mpi_over_ofi_under_each_allocator(self):
        for allocator in ("", *ALLOCATORS):
            with self.subTest(allocator):
                flags = [*OVER_OFI, "-x", f"LD_PRELOAD={allocator}"]
                self.assert_fresh_and_cached(*self.mpi(flags, PROGRAMS / "mpi_staleness", *SCENES), SCENES)

    @unittest.skipIf(is_at_least("ompi-c", "5"), "Open MPI 5 links UCX, whose hooks are then always first")
    def test_open_mpi_beside_its_patcher_and_ucxs_hooks(self):
        for order in ("pindown,ucx", "ucx,pindown", "pindown,ompi", "ompi,pindown"):
            with self.subTest(order):
                rival = ["env", f"RIVAL_ORDER={order}", "PINDOWN_MONITOR=hybrid", "sh", "-c",
                         f'LD_PRELOAD="$LD_PRELOAD:{PROGRAMS}/librival_hooks.so" exec "$@"', "sh"]
                flags = [*OVER_OFI, "-x", "OMPI_MCA_memory=patcher"]
                done, ranks = self.mpi(flags, *rival, PROGRAMS / "mpi_staleness", *SCENES)
                self.assert_fresh_and_cached(done, ranks, SCENES)

    def test_open_mpi_parameter_sets_the_budget(self):
        done, ranks = self.mpi([*OVER_OFI, "--mca", "rcache", "pindown", "--mca", "rcache_pindown_max_bytes", "3M"],
                               PROGRAMS / "mpi_staleness", "many")
        self.assert_fresh_and_cached(done, ranks, ["many"])
        self.assertEqual([(rank["max_bytes"], rank["evictions"] > 0) for rank in ranks], [(3 << 20, True)] * 2)
