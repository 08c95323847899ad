"""Each stack beside its own stock self, over Soft-RoCE, by `pindown check --mpi`. `inside` picks the classes."""
import json
import re
import shlex
from pathlib import Path

from common import CONDA, PINDOWN, PROGRAMS, ROOT, Case, mca
from test_mpi import UCX_PML

RXM = {"FI_PROVIDER": "verbs;ofi_rxm", "FI_UNIVERSE_SIZE": 2}  # its queues are otherwise too long for Soft-RoCE
OFI_MTL = mca(pml="cm", mtl="ofi", btl="self", osc="^ucx")
OPEN_MPI_4 = ["mpirun", "--oversubscribe", "-n", 2]
OPEN_MPI_5 = [CONDA / "openmpi-5.0/bin/mpirun", "--oversubscribe", "-n", 2]


class Stacks(Case):
    def check(self, launcher, way, env=None, program="mpi_check", gpu=False, stock_is_stale=True, ends=True,
              spawns=False):
        """Emulated times mean nothing, so only wrong bytes and registrations are judged."""
        compiler = self.folder / "mpicc"  # compiling is slow here, so the program was built outside
        compiler.write_text(f'#!/bin/sh\ncp {shlex.quote(str(PROGRAMS / program))} "$5"\n')
        compiler.chmod(0o755)
        done = self.call(PINDOWN, "check", "--mpi", "--json", "--mpicc", compiler, *["--gpu"] * gpu, "--timeout", 500,
                         *["--no-spawn"] * (not spawns), "--", *launcher, env=env, cwd=self.folder, status=None)
        self.assertIn(done.returncode, (0, 1), done.stderr)
        report = json.loads(done.stdout)
        stock, ours = report["stock"]["kinds"], report["pindown"]["kinds"]
        print(f"\n{report['stock']['mpi']}; {'; '.join(report['ways'])}\n  wrong, and registrations:", ", ".join(
            f"{kind} {stock[kind]['wrong']}>{one['wrong']} {stock[kind]['registrations']}>{one['registrations']}"
            for kind, one in ours.items()), flush=True)
        said = report["pindown"]["output"]
        self.assertEqual(list(ours), list(stock), said)
        if ends:
            self.assertTrue(report["pindown"]["succeeded"], said)
            # The launcher's own lines, which begin with its host, come and go from run to run.
            lines = [len(re.findall(r"^(?!\[localhost:).+", report[side]["output"], re.M))
                     for side in ("pindown", "stock")]
            self.assertLessEqual(*lines, said)
        self.assertRegex("\n".join(report["ways"]), way)
        self.assertEqual([kind for kind, one in ours.items() if one["wrong"]], [])
        # UCX's hooks for a GPU are writable code, which raises doubt. No segment can be kept then.
        kept = [kind for kind in ours if not (gpu and kind == "sysv")]
        self.assertEqual([kind for kind in kept if "registers" in report["verdicts"][kind]], [])
        self.assertEqual([kind for kind in ("static", "window", "dev_shm", "shared_anon", "sysv")
                          if kind in kept and ours[kind]["registrations"] > 1], [])
        self.assertLessEqual(ours["discarded"]["registrations"], 14, "nothing hit")
        self.assertEqual(stock["discarded"]["wrong"] > 0, stock_is_stale)
        return report

    def hydra(self, name, netmod, way, ends=True, **more):
        self.check([CONDA / name / "bin/mpiexec", "-n", 2], way, program="mpi_check_mpich", ends=ends,
                   env={**self.conda(name), **RXM, "MPIR_CVAR_CH4_NETMOD": netmod, "MPIR_CVAR_NOLOCAL": 1, **more})

    def intel_mpi(self):
        name = "impi_rt-2021.17"
        env = {**self.conda(name), **RXM, "I_MPI_ROOT": CONDA / name, "I_MPI_FABRICS": "ofi", "I_MPI_PIN": "off",
               "I_MPI_HYDRA_TOPOLIB": "ipl", "FI_PROVIDER_PATH": self.folder, "FI_OFI_RXM_MSG_RX_SIZE": 12,
               "FI_OFI_RXM_MSG_TX_SIZE": 12}
        for provider in ("libverbs-1.12-fi.so", "librxm-fi.so"):
            (self.folder / provider).symlink_to(CONDA / name / "lib" / provider)
        return [CONDA / name / "bin/mpiexec.hydra", "-bootstrap", "fork", "-n", 2], env


class EachWay(Stacks):
    def test_plugin_under_ucx_1_13_with_the_openib_btl_loadable(self):
        self.check([*OPEN_MPI_4, *UCX_PML, *mca(btl="self,openib", orte_execute_quiet=1)],
                   "UCX 1.13: plugin")

    def test_guard_under_ucx_1_22_with_a_gpu(self):
        env = {"LD_LIBRARY_PATH": f"{self.conda('ucx-1.22')['LD_LIBRARY_PATH']}:{PROGRAMS / 'cuda'}",
               "UCX_TLS": "rc_verbs,ud_verbs,cuda_copy", "UCX_RNDV_SCHEME": "get_zcopy"}
        launcher = [*OPEN_MPI_4, *UCX_PML, *mca(btl="self"), "-x", f"LD_PRELOAD={PROGRAMS}/libstand_in_dmabuf.so"]
        report = self.check(launcher, r"UCX 1.22: guard \(UCX has a cuda", env, gpu=True)
        # With or without pindown, some runs count one and some none.
        self.assertLessEqual(report["pindown"]["kinds"]["gpu"]["registrations"], 1)

    def test_import_under_open_mpi_4(self):
        self.check([*OPEN_MPI_4, *OFI_MTL, *mca(mtl_ofi_provider_include=RXM["FI_PROVIDER"])],
                   "libfabric 1.17: import", RXM)

    def test_beneath_intel_mpi(self):
        launcher, env = self.intel_mpi()
        self.check(launcher, ": beneath", env, "mpi_check_mpich")


class TwoDomains(Case):
    def play(self, *prefix, **env):
        return re.findall(r"(\d+) stale, (\d+) kept", self.call(*prefix, PROGRAMS / "fabric_domains", env=env).stdout)

    def test_import_is_right_with_two_domains_and_after_a_fork(self):
        self.assertEqual(self.play(), [("12", "12")] * 3)
        for libfabric in ({}, self.conda("mpich-5.0")):
            stats = self.folder / f"stats-{len(libfabric)}"
            self.assertEqual(self.play(PINDOWN, "run", "--profile", "--stats", stats, **libfabric), [("0", "12")] * 3)
            parent_and_child = [json.loads(file.read_text()) for file in stats.iterdir()]
            self.assertEqual([(one["protection"], one["monitor"]) for one in parent_and_child],
                             [("full", "hybrid")] * 2)
            report = json.loads(self.call(PINDOWN, "stat", "--json", stats).stdout)
            self.assertEqual([report[name] > 0 for name in ("stale_requests", "register_seconds", "hit_rate_by_bytes",
                                                            "peak_bytes")], [True] * 4)
            self.assertGreater(sum(site["ends"]["changed"] for site in report["call_sites"]), 0)


class Site(Case):
    def test_kdreg2_is_left_alone_where_it_is_built_in(self):
        env = self.conda("mpich-5.0")
        device = Path("/dev/kdreg2")
        device.touch()
        self.addCleanup(device.unlink)
        library = self.folder / "libfabric.so.1"
        library.write_bytes((env["LD_LIBRARY_PATH"] / library.name).read_bytes() + b"/dev/kdreg2\0")
        for first, way in (("/", "import"), (self.folder, "kdreg2")):
            self.call(PINDOWN, "run", "--stats", self.folder / way, "--", PROGRAMS / "fabric_domains",
                      env={"LD_LIBRARY_PATH": f"{first}:{env['LD_LIBRARY_PATH']}"})
            self.assertEqual({stack["way"] for file in (self.folder / way).iterdir()
                              for stack in json.loads(file.read_text())["stacks"]}, {way})

    def test_ucx_1_13_forks_as_cheaply_as_stock_and_keeps_to_its_limit(self):
        def copied(done):
            return int(re.search(r"(\d+) MiB", done.stdout)[1])

        done, stats = self.with_stats(PROGRAMS / "ucp_user", "fork", env={"UCX_IB_RCACHE_MAX_REGIONS": 99})
        self.assertLessEqual(copied(done), copied(self.call(PROGRAMS / "ucp_user", "fork")) + 16)
        self.assertEqual(stats["max_regions"], 99)

    def test_domain_that_pins_twice_gets_less_of_the_pin_limit(self):
        for env, mebibytes in (({}, 768), ({"PIN_TWICE": 1}, 192)):
            _, stats = self.with_stats("setpriv", "--bounding-set=-ipc_lock", "prlimit", f"--memlock={1 << 30}",
                                       PROGRAMS / "ucp_user",
                                       env={"LD_PRELOAD": PROGRAMS / "libcount_registrations.so", **env})
            self.assertLessEqual(stats["max_bytes"], mebibytes << 20)
            self.assertEqual(stats["max_bytes"] > 192 << 20, not env)


class OldGlibc(Case):
    """The build for glibc 2.28, on that and on 2.34."""

    def test_jobs_over_ucx_and_libfabric(self):
        build = ROOT / "build/old-toolchain"
        libraries = self.conda("mpich-5.0")["LD_LIBRARY_PATH"]
        for name in ("gcc-11-glibc-2.28", "sysroot_linux-64-2.34"):
            libc = CONDA / name / "x86_64-conda-linux-gnu/sysroot/lib64"
            for program, way, output in (("ucp_user", "plugin", "0 wrong"),
                                         ("fabric_domains", "import", "0 stale, 12 kept")):
                with self.subTest(name=name, program=program):
                    stats = self.folder / name / program
                    done = self.call(build / "bin/pindown", "run", "--stats", stats, "--",
                                     libc / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path",
                                     f"{libc}:{libraries}", build / program, env={"UCX_RNDV_SCHEME": "get_zcopy"})
                    self.assertEqual({line.split(": ")[-1] for line in done.stdout.splitlines()}, {output})
                    reports = [json.loads(file.read_text()) for file in stats.iterdir()]
                    self.assertEqual({report["stacks"][0]["way"] for report in reports}, {way})
                    # A child that ends by _exit loses its latest counts.
                    self.assertEqual({(report["hits"] > 0, report["invalidations"] > 0)
                                      for report in reports if report["finished"]}, {(True, True)})


class TwoDomainsUnderEachMonitor(TwoDomains):
    def test_each_monitor(self):
        for monitor in ("strict", "uffd", "hooks", "none"):
            with self.subTest(monitor):
                stale, kept = zip(*self.play(PINDOWN, "run", PINDOWN_MONITOR=monitor))
                self.assertEqual(stale, ("0",) * 3)
                if monitor != "uffd":  # which keeps no page that has been discarded
                    self.assertEqual(kept, ("0" if monitor == "none" else "12",) * 3)


class EachStack(Stacks):
    """Too slow for every run."""

    def test_mpich_over_libfabric(self):
        self.hydra("mpich-5.0", "ofi", "libfabric 2.*: import")

    def test_mpich_over_ucx(self):
        # With or without pindown, a rank may wait for ever in MPI_Finalize once its peer has left.
        self.hydra("mpich-5.0", "ucx", "UCX .*: plugin", ends=False, MPIEXEC_TIMEOUT=90)

    def test_intel_mpi_within_the_sites_limit(self):
        launcher, env = self.intel_mpi()
        self.call(*launcher, PINDOWN, "run", "--stats", self.folder / "stats", "--", PROGRAMS / "mpi_check_mpich",
                  env={**env, "FI_MR_CACHE_MAX_COUNT": 77})
        self.assertEqual([json.loads(file.read_text())["max_regions"] for file in (self.folder / "stats").iterdir()],
                         [77, 77])

    def test_mvapich(self):
        libraries = CONDA / "mvapich-4.1/lib"
        (self.folder / "libmpi.so.12").symlink_to(libraries / "libmpi.so")  # MPICH's name for it
        self.hydra("mvapich-4.1", "ofi", "libfabric 2.*: import", LD_LIBRARY_PATH=f"{libraries}:{self.folder}")

    def test_open_mpi_5_over_libfabric(self):
        self.check([*OPEN_MPI_5, *OFI_MTL, *mca(opal_common_ofi_provider_include=RXM["FI_PROVIDER"])],
                   "libfabric 2.*: import", {**RXM, **self.conda("openmpi-5.0")})

    def test_spawned_rank(self):
        report = self.check([*OPEN_MPI_4, *UCX_PML, *mca(btl="self")], "UCX 1.13: plugin", spawns=True)
        self.assertGreater(report["stock"]["kinds"]["spawned"]["wrong"], 0)

    def test_guard_under_ucx_1_13(self):
        self.check([*OPEN_MPI_4, *UCX_PML, *mca(btl="self")], "UCX 1.13: guard", {"PINDOWN_UCX": "guard"})

    def test_plugin_under_ucx_1_22(self):
        self.check([*OPEN_MPI_4, *UCX_PML, *mca(btl="self")], "UCX 1.22: plugin", self.conda("ucx-1.22"))

    def test_kernel_that_needs_ibv_fork_init(self):
        self.check([*OPEN_MPI_4, *UCX_PML, *mca(btl="self"), "-x", f"LD_PRELOAD={PROGRAMS}/libold_kernel.so"],
                   "UCX 1.13: guard .*ibv_fork_init")
