"""MPI and UCX over Soft-RoCE. It runs in the guest, where `inside` picks the classes."""
import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

from common import CONDA, PINDOWN, PROGRAMS, ROOT, SCENES, Case, is_at_least, mca

os.environ.update(UCX_TLS="rc_verbs,ud_verbs", UCX_NET_DEVICES="rxe0:1", UCX_RNDV_THRESH="16k",
                  UCX_UD_VERBS_ETH_DGID_CHECK="n", UCX_WARN_UNUSED_ENV_VARS="n", PRTE_MCA_prte_if_include="d0")
UCX_PML = mca(pml="ucx", osc="ucx,sm", pml_ucx_tls="any", pml_ucx_devices="any")
OVER_UCX = [*UCX_PML, *mca(btl="self"), "-x", f"LD_PRELOAD={PROGRAMS}/libcount_registrations.so"]
OVER_UCT = mca(pml="ob1", osc="rdma", btl="self,uct", btl_uct_memory_domains="rxe0")
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
STALENESS = PROGRAMS / "mpi_staleness"


class OverRdma(Case):
    def stacks(self):
        return {"UCX 1.13": {}, "UCX 1.22": self.conda("ucx-1.22")}

    def registrations(self, done):
        """The most calls of ibv_reg_mr that a rank made. None may have leaked a region."""
        counts = re.findall(r"registered (\d+), deregistered (\d+)", done.stdout)
        self.assertEqual([made for made, _ in counts], [ended for _, ended in counts])
        return max(int(made) for made, _ in counts)


class Fresh(OverRdma):
    def ucx(self):
        # On Soft-RoCE, UCX 1.18 would copy large messages. It also lists a gga domain, which would bring the guard.
        return {"UCX_RNDV_SCHEME": "get_zcopy", "PINDOWN_UCX": "plugin"} if is_at_least("ucx", "1.18") else {}

    def test_stock_ucx_sends_wrong_bytes(self):
        done, _ = self.mpi(OVER_UCX, STALENESS, "discard", pindown=None, env=self.ucx())
        self.assertRegex(done.stdout, r"discard: [1-9]\d* wrong of 36")

    def test_ucx_under_pindown(self):
        scenes = [*SCENES, "read_only", "many"]
        done, ranks = self.mpi(OVER_UCX, STALENESS, *scenes, env={**self.ucx(), "PINDOWN_MAX_REGIONS": 12})
        self.assert_fresh_and_cached(done, ranks, scenes)
        # Before Linux 5.13, verbs need ibv_fork_init. UCX then keeps its own cache, to which our budget does not apply.
        way = "plugin" if KERNEL >= (5, 13) else "guard"
        for rank in ranks:
            self.assertEqual([stack["way"] for stack in rank["stacks"] if "UCX" in stack["name"]], [way])
            self.assertEqual(rank["evictions"] > 0, way == "plugin")
        self.assertLess(self.registrations(done), ranks[0]["hits"] + ranks[0]["misses"])


class FreshOnConda(Fresh):
    def ucx(self):
        return self.conda("ucx-1.22")

    def test_open_mpi_5s_uct_btl_under_pindown(self):
        done, ranks = self.mpi(OVER_UCT, STALENESS, *SCENES, env=self.conda("openmpi-5.0"),
                               launcher=CONDA / "openmpi-5.0/bin/mpirun")
        self.assert_fresh_and_cached(done, ranks, SCENES)


class FromGo(OverRdma):
    def test_with_userfaultfd_and_without(self):
        for confined in ([], [PROGRAMS / "forbid", "userfaultfd"]):
            stock, _ = self.mpi(OVER_UCX, *confined, PROGRAMS / "mpi_batches", pindown=None)
            done, ranks = self.mpi(OVER_UCX, *confined, PROGRAMS / "mpi_batches")
            print(f"\n{confined[1:]}: stock {stock.stdout.splitlines()}, pindown {done.stdout.splitlines()}, hits",
                  [rank["hits"] for rank in ranks])
            self.assertRegex(stock.stdout, r"go: [1-9]\d* wrong")
            self.assert_fresh_and_cached(done, ranks, ["go"])


class PlainVerbs(Case):
    def test_gets_a_cache_only_on_request(self):
        def keys(*prefix):
            return int(self.call(*prefix, PROGRAMS / "plain_verbs").stdout)

        self.assertEqual([keys(), keys(PINDOWN, "run", "--"), keys(PINDOWN, "run", "--verbs", "--")], [50, 50, 1])


class UnderModule(OverRdma):
    def test_ucx_under_pindown(self):
        done, ranks = self.mpi(OVER_UCX, STALENESS, "discard", "munmap", "children")
        self.assert_fresh_and_cached(done, ranks, ["discard", "munmap", "children"])
        self.assertEqual([rank["monitor"] for rank in ranks], ["module"] * 2)


class OthersPrograms(OverRdma):
    """Too slow for every run."""

    def compare(self, title, *program, passed, **options):
        """Runs a program that stock UCX gets right, with each cache and with none."""
        for name, env in self.stacks().items():
            no_cache = {"UCX_RCACHE_ENABLE": "n", "UCX_IB_REG_METHODS": "direct", "UCX_IB_MEM_REG_OVERHEAD": "100ns",
                        "UCX_IB_MEM_REG_GROWTH": "0ns"}
            counts = {}
            for cache, pindown, more in (("stock", None, {}), ("cache off", None, no_cache), ("pindown", PINDOWN, {})):
                done, ranks = self.mpi(OVER_UCX, *program, pindown=pindown, env={**env, **more}, cwd=self.folder,
                                       **options)
                passed(done)
                counts[cache] = self.registrations(done)
            print(f"\n{title}, {name}: ibv_reg_mr calls a rank {counts}; hits {[rank['hits'] for rank in ranks]}")
            with self.subTest(name):
                self.assertTrue(all(rank["hits"] > 0 for rank in ranks), "large messages were copied")
                # Recycling moves buffers, and in a slow machine an idle one goes back. Either adds a few.
                noise = max(2, (counts["cache off"] - counts["stock"]) // 50)
                self.assertLessEqual(counts["pindown"], counts["stock"] + noise)

    def test_one_buffer(self):
        self.compare("50 messages", STALENESS, "steady", passed=lambda done: self.assertIn(" 0 wrong", done.stdout))

    def test_netpipe_integrity(self):
        def passed(done):
            self.assertIn("Integrity check passed", done.stderr)
            self.assertNotIn("failed", done.stderr)
        self.compare("NetPIPE", "NPopenmpi", "-i", "-n", 5, "-l", 8192, "-u", 1 << 20, passed=passed)

    def test_hpc_challenge(self):
        lines = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text().splitlines()
        for pattern, value in ((r" Ns$", 256), (r" Ps$", 1), (r" Qs$", 2)):
            lines = [f"{value} {line.split(None, 1)[1]}" if re.search(pattern, line) else line for line in lines]
        (self.folder / "hpccinf.txt").write_text("\n".join(lines) + "\n")

        def passed(_):
            report = self.folder / "hpccoutf.txt"
            self.assertIn("Success=1", report.read_text())
            report.unlink()
        self.compare("HPC Challenge", "hpcc", passed=passed, timeout=1500)

    def test_lammps(self):
        (self.folder / "in.melt").write_text(
            "units lj\nlattice fcc 0.8442\nregion box block 0 10 0 10 0 10\ncreate_box 1 box\ncreate_atoms 1 box\n"
            "mass 1 1\nvelocity all create 3 87287 loop geom\npair_style lj/cut 2.5\npair_coeff 1 1 1 1\n"
            "fix 1 all nve\nrun 20\n")
        energies = set()

        def passed(done):
            energies.add(re.search(r"^ +20 .*", done.stdout, re.M)[0])
            self.assertEqual(len(energies), 1)
        self.compare("LAMMPS", "lmp", "-in", "in.melt", passed=passed)

    def test_mpi4py(self):
        self.compare("mpi4py", "/usr/bin/python3", ROOT / "test/programs/numpy_arrays.py",
                     passed=lambda done: self.assertIn("all right", done.stdout))

    def test_fortran_static_arrays(self):
        self.compare("Fortran", PROGRAMS / "static_arrays", passed=lambda done: self.assertIn("all right", done.stdout))

    def test_openshmem(self):
        self.call("oshcc", ROOT / "test/programs/shmem_ring.c", "-o", self.folder / "ring")
        flags = [*OVER_UCX, *mca(spml="ucx", spml_ucx_tls="any", spml_ucx_devices="any", memory="^patcher")]
        for pindown in (None, PINDOWN):
            done, ranks = self.mpi(flags, self.folder / "ring", pindown=pindown, launcher="oshrun",
                                   env={"SHMEM_SYMMETRIC_HEAP_SIZE": "16M"})
            self.assertEqual(done.stdout.count("all right"), 2)
        self.assertEqual([rank["hits"] > 0 for rank in ranks], [True, True])

    def test_verbs_program_on_request(self):
        """rdma-core's own example, whose server registers a buffer for its one client."""
        command = [PINDOWN, "run", "--verbs", "--stats", self.folder, "--",
                   "ibv_rc_pingpong", "-g", "1", "-c", "-n", "20"]
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        self.addCleanup(server.kill)
        while ":4853 " not in Path("/proc/net/tcp").read_text() + Path("/proc/net/tcp6").read_text():  # port 18515
            self.assertIsNone(server.poll())
            time.sleep(0.2)
        self.assertNotIn("invalid data", self.call(*command, "localhost").stdout)
        self.assertEqual(server.wait(60), 0)
        self.assertEqual([json.loads(path.read_text())["misses"] for path in self.folder.iterdir()], [1, 1])

    def test_ucx_perftest(self):
        for name, env in self.stacks().items():
            perftest = CONDA / "ucx-1.22/bin/ucx_perftest" if env else shutil.which("ucx_perftest")
            stats = self.folder / name
            command = [PINDOWN, "run", "--stats", stats, "--", perftest]
            with self.subTest(name):
                server = subprocess.Popen(command, env={**os.environ, **env}, stdout=subprocess.DEVNULL)
                self.addCleanup(server.kill)
                listening = ":3419 00000000:0000 0A"  # on its port, 13337
                while listening not in Path("/proc/net/tcp").read_text() and server.poll() is None:
                    time.sleep(0.2)
                done = self.call(*command, "127.0.0.1", "-t", "tag_bw", "-s", 262144, "-n", 50, "-w", 5, env=env)
                self.assertEqual(server.wait(60), 0)
                self.assertIn("Final:", done.stdout)
                self.assertNotIn("WARN  ", re.sub(r".*CPU affinity.*", "", done.stdout))
                ends = [json.loads(path.read_text()) for path in stats.iterdir()]
                print(f"\nucx_perftest, {name}: hits and misses {[(end['hits'], end['misses']) for end in ends]}")
                self.assertEqual([end["hits"] > 0 for end in ends], [True, True])
