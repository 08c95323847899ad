"""`pindown info`, `check`, `bench`, `stat` and `top`."""
import json
import os
import shutil
import subprocess
import time

from common import PINDOWN, PROGRAMS, ROOT, Case

SAMPLE = json.loads((ROOT / "test/system/stats-version-1.json").read_text())


class Reports(Case):
    def report(self, *arguments, **options):
        return json.loads(self.call(PINDOWN, *arguments, "--json", **options).stdout)

    def test_each_subcommand_has_help(self):
        for command in "run env info check bench stat top".split():
            self.assertIn(f"pindown {command}", self.call(PINDOWN, command, "--help").stdout)
        self.call(PINDOWN, "frob", status=2)

    def test_info_says_what_works_and_how_to_mend_the_rest(self):
        info = self.report("info", env={"PINDOWN_MAX_BYTES": "2 GiB"})
        self.assertEqual((info["monitor"], info["budget"]["max_bytes"]), ("hybrid", 2 << 30))
        self.assertIn("modprobe", info["monitors"]["module"]["problem"])
        self.assertTrue(info["ucx"]["supported"] and info["open_mpi"]["supported"])
        self.assertIn("none starts", self.call(PINDOWN, "info", env={"PINDOWN_MONITOR": "module"}, status=1).stdout)

    def test_check_shows_monitors_beside_ucx(self):
        check = self.report("check")
        raw = check["changes"]["madv_dontneed_raw"]
        self.assertEqual([raw[name]["result"] for name in ("hybrid", "hooks", "ucx")], ["fresh", "fresh", "stale"])
        unseen = check["changes"]["madv_dontneed_generated"]
        self.assertEqual([unseen[name]["result"] for name in ("hybrid", "hooks")], ["fresh", "stale"])
        self.assertEqual((unseen["hooks"]["blind_spot"], check["faults"]), (True, 0))
        self.assertIn("give auto", self.call(PINDOWN, "check", "--monitor", "fast", status=2).stderr)

    def test_check_tries_a_gpu_where_there_is_a_driver(self):
        answers = self.report("check", "--gpu", env={"LD_LIBRARY_PATH": PROGRAMS / "cuda"})["gpu"]
        self.assertEqual([answers["a free, and a new allocation there"], answers["a new chunk at a reserved address"]],
                         ["fresh, by registrations"] * 2)
        done = self.call(PINDOWN, "check", "--gpu", env={"LD_LIBRARY_PATH": PROGRAMS / "cuda",
                                                         "STAND_IN_REUSES_IDS": 1},
                         status=1)
        self.assertRegex(done.stdout, r"allocation there +STALE\n.*reserved address +uncached")

    def test_check_fails_when_a_promise_to_leave_shared_memory_alone_is_broken(self):
        done = self.call(PINDOWN, "check", "--monitor", "Hybrid", env={"PINDOWN_KEEP_SHARED": "yes"}, status=1)
        self.assertRegex(done.stdout, r"hole_punch +stale\n")

    def test_bench_measures_each_size_within_the_budget(self):
        sizes = self.report("bench", env={"PINDOWN_MAX_BYTES": "512K"})["sizes"]
        self.assertEqual([size["bytes"] for size in sizes], [4096, 16384, 65536, 262144])
        self.assertTrue(all(size["register_ns"] > 0 and "break_even_uses" in size for size in sizes))

    def write_ranks(self, *changes):
        for rank, change in enumerate(changes):
            (self.folder / f"{rank}.json").write_text(json.dumps({**SAMPLE, "rank": rank, **change}))

    def test_stat_sums_and_finds_the_rank_that_stands_out(self):
        self.write_ranks({}, {}, {"evictions": 900})
        stat = self.report("stat", self.folder)
        self.assertEqual((stat["processes"], stat["hits"]), (3, 3 * SAMPLE["hits"]))
        self.assertEqual([one["process"] for one in stat["outliers"]], ["rank 2 on node1"])
        self.assertEqual([("PINDOWN_MAX_BYTES" in one["text"], one["processes"]) for one in stat["advice"]],
                         [(True, 1)])

    def test_stat_advises_on_unkept_memory_and_on_an_unused_cache(self):
        self.write_ranks({"uncached": 900, "uncached_reason": "a shared mapping\033[2J"})
        self.assertIn("shared mapping?[2J. Load the kernel module", self.call(PINDOWN, "stat", self.folder).stdout)
        self.write_ranks({"hits": 0, "misses": 0, "invalidations": 0})
        self.assertIn("never called", self.call(PINDOWN, "stat", self.folder).stdout)

    def test_stat_names_missing_and_unprotected_ranks(self):
        newer = json.loads((ROOT / "test/system/stats-version-2.json").read_text())
        stock = [{"name": "UCX 1.22", "way": "stock", "why": "PINDOWN_UCX is off"}]
        self.write_ranks(newer | {"rank": 0}, {}, newer | {"rank": 2, "stacks": stock}, newer | {"rank": 6})
        text = self.call(PINDOWN, "stat", self.folder).stdout
        self.assertIn("UNPROTECTED: UCX 1.22: stock (PINDOWN_UCX is off), in ranks 2\n", text)
        self.assertIn("MISSING: ranks 3-5, 7 left", text)
        self.assertEqual(list(self.report("stat", self.folder)["uncached_by_reason"].values()), [12])
        self.write_ranks(newer | {"stacks": [1]})
        self.assertIn("skipping 0.json: its stacks", self.call(PINDOWN, "stat", self.folder).stderr)

    def test_stat_names_and_skips_bad_files(self):
        self.assertIn("no statistics", self.call(PINDOWN, "stat", self.folder, status=2).stderr)
        self.write_ranks({}, {"hits": -1}, {"version": 3})
        for name, text in {"cut": json.dumps(SAMPLE)[:50], "foreign": "[1]", "deep": "[" * 9000,
                           "huge": " " * 10**7}.items():
            (self.folder / f"{name}.json").write_text(text)
        os.mkfifo(self.folder / "pipe.json")
        stat = self.report("stat", self.folder)
        self.assertEqual(stat["processes"], 1)
        self.assertEqual({one["file"][:-5] for one in stat["skipped"]},
                         {"1", "2", "cut", "foreign", "deep", "huge", "pipe"})

    def start_watched_process(self, tree=PROGRAMS.parent, **options):
        """A program that has loaded the library, and waits."""
        process = subprocess.Popen([tree / "bin/pindown", "run", "cat"], stdin=subprocess.PIPE,
                                   env={**os.environ, "LD_PRELOAD": str(tree / "lib/libpindown.so")}, **options)
        self.enterContext(process)
        for _ in range(200):
            if process.pid in self.running():
                return process
            time.sleep(0.05)
        self.fail("top never showed the process")

    def running(self):
        return {one["pid"]: one for one in self.report("top")["processes"]}

    def test_top_shows_a_process_until_it_is_killed(self):
        process = self.start_watched_process()
        self.assertEqual(self.running()[process.pid]["program"], "cat")
        self.assertEqual(self.call(PINDOWN, "top", "-n", 2, "-d", 0.01).stdout.count(f" {process.pid} "), 2)
        self.assertIn("a number of seconds", self.call(PINDOWN, "top", "-d", "1s", status=2).stderr)
        process.kill()
        process.wait()
        self.assertNotIn(process.pid, self.running())
        with open("/proc/net/unix") as sockets:
            self.assertNotIn(f"pindown/{os.geteuid()}/{process.pid}\n", sockets.read())

    def test_roots_top_shows_every_users_processes_and_theirs_shows_no_other(self):
        if os.geteuid() != 0:
            self.skipTest("it takes root to be another user")
        self.folder.chmod(0o755)
        self.call("cmake", "--install", PROGRAMS.parent, "--prefix", self.folder)
        pindown, nobody = self.folder / "bin/pindown", {"user": 65534, "cwd": "/"}
        roots = self.start_watched_process()
        theirs = self.start_watched_process(self.folder, **nobody)
        self.assertEqual([self.running()[one.pid]["user"] for one in (roots, theirs)], ["root", "nobody"])
        self.assertRegex(self.call(pindown, "top").stdout, rf"(?m)^nobody +- +{theirs.pid} ")
        seen = json.loads(self.call(pindown, "top", "--json", **nobody).stdout)["processes"]
        self.assertEqual([one["pid"] for one in seen], [theirs.pid])

    def test_a_process_tells_another_user_nothing(self):
        if os.geteuid() != 0:
            self.skipTest("it takes root to be another user")
        name = f"pindown/0/{self.start_watched_process().pid}"
        ask = f"import socket; s = socket.socket(socket.AF_UNIX); s.connect('\\0{name}'); print(len(s.recv(9999)))"
        python = shutil.which("python3", path="/usr/bin")
        self.assertNotEqual(self.call(python, "-c", ask).stdout, "0\n")
        self.assertEqual(self.call(python, "-c", ask, user=65534, cwd="/").stdout, "0\n")
