"""`pindown info`, `check` and `bench`."""
import json

from common import PINDOWN, PROGRAMS, Case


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
        self.assertIn("PINDOWN_MAX_BYTES sets", info["budget"]["why"])
        self.assertEqual("no registrations to protect" in self.call(PINDOWN, "info").stdout, not info["devices"])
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
        self.assertRegex(done.stdout, r"(?s)change +\[hybrid\]\n.*hole_punch +stale\n")

    def test_bench_measures_each_size_within_the_budget(self):
        sizes = self.report("bench", env={"PINDOWN_MAX_BYTES": "512K"})["sizes"]
        self.assertEqual([size["bytes"] for size in sizes], [4096, 16384, 65536, 262144])
        self.assertTrue(all(size["register_ns"] > 0 and "break_even_uses" in size for size in sizes))

    def test_quick_check_has_a_status_for_each_finding(self):
        has_device = bool(self.report("info")["devices"])
        self.assertRegex(self.call(PINDOWN, "check", "--quick", status=0 if has_device else 3).stdout,
                         r"\A(OK|UNTESTED).*\n\Z")
        for env, words in (({"PINDOWN_MONITOR": "uffd"}, "misses some changes"),
                           ({"PINDOWN_MONITOR": "module"}, "modprobe"),
                           ({"PINDOWN_MAX_BYTES": "lots"}, "PINDOWN_MAX_BYTES"),
                           ({"PINDOWN_MONITOR": "none"}, "no registration is kept")):
            self.assertRegex(self.call(PINDOWN, "check", "--quick", env=env, status=1).stdout,
                             rf"\AFAILED: .*{words}.*\n\Z")
