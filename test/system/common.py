"""What the tests of whole programs share."""
import itertools
import json
import os
import re
import subprocess
import tempfile
import time
import unittest
from ctypes.util import find_library
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/default"
PROGRAMS = BUILD / "test"
PINDOWN = BUILD / "bin/pindown"
CONDA = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "pindown/conda"
RUNS = itertools.count()
STRICTLY = ["-Wall", "-Wextra", "-Werror", "-fsyntax-only"]

os.environ.update(
    OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1", OMPI_MCA_oob_tcp_if_include="lo",
    OMPI_MCA_hwloc_base_binding_policy="none")


def environment(more):
    return {**os.environ, **{name: str(value) for name, value in (more or {}).items()}}


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def call(self, *command, status=0, env=None, **options):
        done = subprocess.run([str(word) for word in command], capture_output=True, text=True, errors="replace",
                              env=environment(env), timeout=options.pop("timeout", 600), **options)
        if status is not None:
            self.assertEqual(done.returncode, status, f"{command}\n{done.stdout[-2000:]}\n{done.stderr[-1000:]}")
        return done

    def start_waiting(self, *command, env=None, **options):
        """For a program that prints "ready", and then waits for the end of its input."""
        process = self.enterContext(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                                     env=environment(env), **options))
        self.addCleanup(process.kill)
        self.assertEqual(process.stdout.readline(), b"ready\n")
        return process

    def until(self, has_happened):
        deadline = time.monotonic() + 300
        while not has_happened():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)

    def installed_for_everyone(self):
        """Returns the command, where another user can run it."""
        if os.geteuid() != 0:
            self.skipTest("it takes root to be another user")
        self.folder.chmod(0o755)
        self.call("cmake", "--install", BUILD, "--prefix", self.folder)
        return self.folder / "bin/pindown"

    def conda(self, name):
        """The environment in which a program loads conda-forge's libraries."""
        if not (CONDA / name).is_dir():
            self.skipTest(f"{name} comes from conda-forge, which needs micromamba")
        return {"LD_LIBRARY_PATH": CONDA / name / "lib"}

    def with_stats(self, *command, pindown=PINDOWN, **options):
        """Runs one process under pindown. Returns its output and its statistics."""
        stats = self.folder / f"stats-{next(RUNS)}"
        done = self.call(pindown, "run", "--stats", stats, "--", *command, **options)
        [file] = stats.iterdir()
        return done, json.loads(file.read_text())

    def mpi(self, flags, *program, launcher="mpirun", pindown=PINDOWN, env=None, **options):
        """Runs two ranks. Returns the output, and each rank's statistics if pindown ran them."""
        stats = self.folder / f"stats-{next(RUNS)}"
        prefix = [pindown, "run", "--stats", stats, "--"] if pindown else []
        done = self.call(launcher, "--oversubscribe", "-n", 2, *flags, *prefix, *program, env=env, **options)
        return done, [json.loads(path.read_text()) for path in sorted(stats.glob("*"))]

    def assert_fresh_and_cached(self, done, ranks, scenes):
        """Of a run of mpi_staleness."""
        self.assertEqual(re.findall(r"(\w+): (\d+) wrong of [1-9]", done.stdout), [(scene, "0") for scene in scenes])
        self.assertNotRegex(done.stdout + done.stderr, r"(?i)warn|error|pindown")
        self.assertEqual([(rank["rank"], rank["local_ranks"]) for rank in ranks], [(0, 2), (1, 2)])
        for rank in ranks:
            self.assertGreater(rank["hits"], 0)
            self.assertGreater(rank["invalidations"], 0)
            self.assertEqual((rank["regions"], rank["pins"]), (0, rank["unpins"]))


def is_at_least(package, version):
    return subprocess.run(["pkg-config", f"--atleast-version={version}", package]).returncode == 0


def mca(**parameters):
    return [word for name, value in parameters.items() for word in ("--mca", name, value)]


ALLOCATORS = [find_library(name) for name in ("jemalloc", "tcmalloc_minimal", "mimalloc")]
# UCX's `self` domain stands in for an RDMA device, and Open MPI needs no launcher.
ALONE = {"PINDOWN_UCX_SELF": "yes", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self", "UCX_TLS": "self",
         "OMPI_MCA_ess_singleton_isolated": "1"}
SCENES = ["discard", "free", "munmap", "windows", "collectives", "children", "threads"]
# A provider that does RDMA over sockets, and that Open MPI's own transport accepts.
SOCKETS = "sockets" if is_at_least("libfabric", "1.18") else "net"
OVER_OFI = ["-x", f"FI_PROVIDER={SOCKETS}", "-x", f"FI_{SOCKETS.upper()}_IFACE=lo"] + mca(
    pml="ob1", osc="rdma", btl="self,ofi", btl_ofi_mode=2, opal_common_ofi_provider_include=SOCKETS)
