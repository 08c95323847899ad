"""Each stack beside its own stock self, over Soft-RoCE, by `pindown check --mpi`. `inside` picks the classes."""
import json
import re
import shlex

from common import CONDA, PINDOWN, PROGRAMS, Case, mca
from test_mpi import UCX_PML

RXM = {"FI_PROVIDER": "verbs;ofi_rxm", "FI_UNIVERSE_SIZE": 2}  # its queues are otherwise too long for Soft-RoCE
OFI_MTL = mca(pml="cm", mtl="ofi", btl="self", osc="^ucx")
OPEN_MPI_4 = ["mpirun", "--oversubscribe", "-n", 2]
OPEN_MPI_5 = [CONDA / "openmpi-5.0/bin/mpirun", "--oversubscribe", "-n", 2]


class Stacks(Case):
    def check(self, launcher, way, env=None, program="mpi_check", gpu=False, stock_is_stale=True, ends=True):
        """Emulated times mean nothing, so only wrong bytes and registrations are judged."""
        compiler = self.folder / "mpicc"  # compiling is slow here, so the program was built outside
        compiler.write_text(f'#!/bin/sh\ncp {shlex.quote(str(PROGRAMS / program))} "$5"\n')
        compiler.chmod(0o755)
        done = self.call(PINDOWN, "check", "--mpi", "--json", "--mpicc", compiler, *["--gpu"] * gpu, "--", *launcher,
                         env=env, cwd=self.folder, status=None)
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
            self.assertLessEqual(len(said.splitlines()), len(report["stock"]["output"].splitlines()), said)
        self.assertRegex("\n".join(report["ways"]), way)
        self.assertEqual([kind for kind, one in ours.items() if one["wrong"]], [])
        self.assertEqual([kind for kind, verdict in report["verdicts"].items() if "registers" in verdict], [])
        self.assertEqual([ours[kind]["registrations"] <= 1 for kind in ("static", "window", "dev_shm")], [True] * 3)
        self.assertLessEqual(ours["discarded"]["registrations"], 14, "nothing hit")
        self.assertEqual(stock["discarded"]["wrong"] > 0, stock_is_stale)
        return report

    def hydra(self, name, netmod, way, ends=True, **more):
        self.check([CONDA / name / "bin/mpiexec", "-n", 2], way, program="mpi_check_mpich", ends=ends,
                   env={**self.conda(name), **RXM, "MPIR_CVAR_CH4_NETMOD": netmod, "MPIR_CVAR_NOLOCAL": 1, **more})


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
        name = "impi_rt-2021.17"
        env = {**self.conda(name), **RXM, "I_MPI_ROOT": CONDA / name, "I_MPI_FABRICS": "ofi", "I_MPI_PIN": "off",
               "I_MPI_HYDRA_TOPOLIB": "ipl", "FI_PROVIDER_PATH": self.folder, "FI_OFI_RXM_MSG_RX_SIZE": 12,
               "FI_OFI_RXM_MSG_TX_SIZE": 12}
        for provider in ("libverbs-1.12-fi.so", "librxm-fi.so"):
            (self.folder / provider).symlink_to(CONDA / name / "lib" / provider)
        self.check([CONDA / name / "bin/mpiexec.hydra", "-bootstrap", "fork", "-n", 2], ": beneath", env,
                   "mpi_check_mpich")


class TwoDomains(Case):
    def play(self, *prefix, **env):
        return re.findall(r"(\d+) stale, (\d+) kept", self.call(*prefix, PROGRAMS / "fabric_domains", env=env).stdout)

    def test_import_is_right_with_two_domains_and_after_a_fork(self):
        self.assertEqual(self.play(), [("12", "12")] * 3)
        for libfabric in ({}, self.conda("mpich-5.0")):
            self.assertEqual(self.play(PINDOWN, "run", **libfabric), [("0", "12")] * 3)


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

    def test_mvapich(self):
        libraries = CONDA / "mvapich-4.1/lib"
        (self.folder / "libmpi.so.12").symlink_to(libraries / "libmpi.so")  # MPICH's name for it
        self.hydra("mvapich-4.1", "ofi", "libfabric 2.*: import", LD_LIBRARY_PATH=f"{libraries}:{self.folder}")

    def test_open_mpi_5_over_libfabric(self):
        self.check([*OPEN_MPI_5, *OFI_MTL, *mca(opal_common_ofi_provider_include=RXM["FI_PROVIDER"])],
                   "libfabric 2.*: import", {**RXM, **self.conda("openmpi-5.0")})

    def test_guard_under_ucx_1_13(self):
        self.check([*OPEN_MPI_4, *UCX_PML, *mca(btl="self")], "UCX 1.13: guard", {"PINDOWN_UCX": "guard"})

    def test_plugin_under_ucx_1_22(self):
        self.check([*OPEN_MPI_4, *UCX_PML, *mca(btl="self")], "UCX 1.22: plugin", self.conda("ucx-1.22"))

    def test_kernel_that_needs_ibv_fork_init(self):
        self.check([*OPEN_MPI_4, *UCX_PML, *mca(btl="self"), "-x", f"LD_PRELOAD={PROGRAMS}/libold_kernel.so"],
                   "UCX 1.13: guard .*ibv_fork_init")
