"""The library beneath other allocators, beside other hooks, and with little allowed to it."""
import json
import os
import re
import shutil

from common import ALLOCATORS, BUILD, OVER_OFI, PINDOWN, PROGRAMS, ROOT, SCENES, Case


class Surroundings(Case):
    def assert_fresh(self, changes="*", **env):
        done = self.call(PROGRAMS / "api_tests", "--gtest_brief=1", f"--gtest_filter=*Freshness*/auto_{changes}",
                         env=env)
        self.assertGreaterEqual(int(re.search(r"PASSED  \] (\d+)", done.stdout)[1]), 20)

    def assert_no_doubt(self, **env):
        done = self.call(PROGRAMS / "api_tests", "--gtest_filter=Costs.WatchesAndHitsMakeNoSystemCall", env=env)
        self.assertEqual(("PASSED  ] 1 test" in done.stdout, done.stderr), (True, ""))

    def test_fresh_and_fast_under_each_allocator(self):
        for allocator in ALLOCATORS:
            with self.subTest(allocator):
                purge_at_once = {"MALLOC_CONF": "dirty_decay_ms:0", "MIMALLOC_DECOMMIT_DELAY": 0,
                                 "MIMALLOC_PURGE_DELAY": 0, "TCMALLOC_AGGRESSIVE_DECOMMIT": 1}
                self.assert_fresh(LD_PRELOAD=allocator, **purge_at_once)
                # tcmalloc would make a call of its own, where the test allows none.
                self.assert_no_doubt(LD_PRELOAD=allocator, **{**purge_at_once, "TCMALLOC_AGGRESSIVE_DECOMMIT": 0})
                done = self.call(PROGRAMS / "api_tests", "--gtest_filter=Threads.*:Fork.*",
                                 env={"LD_PRELOAD": allocator, **purge_at_once})
                self.assertNotIn("cannot be preloaded", done.stderr)

    def test_fresh_and_fast_beside_other_hooks_in_either_order(self):
        for order in ("pindown,ucx", "ucx,pindown", "pindown,ompi", "ompi,pindown"):
            with self.subTest(order):
                # UCX 1.13's own hook breaks mremap to a fixed address, with or without us.
                changes = "*-*mremap_away:*mremap_onto:*mremap_dontunmap" if "ucx" in order else "*"
                self.assert_fresh(changes, LD_PRELOAD=PROGRAMS / "librival_hooks.so", RIVAL_ORDER=order)
                self.assert_no_doubt(LD_PRELOAD=PROGRAMS / "librival_hooks.so", RIVAL_ORDER=order)

    def test_process_ends_with_its_last_thread_after_main(self):
        for scene in ("live_cache", "destroyed_cache", "cache_after_main"):
            with self.subTest(scene):
                done = self.call(PROGRAMS / "lifetime", scene, timeout=30)
                self.assertEqual((done.stdout, done.stderr), ("the last thread ends\ndone\n", ""))

    def test_no_call_needs_the_loaders_lock(self):
        done = self.call(PROGRAMS / "lifetime", "load", PROGRAMS / "libwaiting_constructor.so", timeout=30)
        self.assertEqual(done.stdout, "done\n")

    def test_programs_built_with_sanitizers_start_and_are_fresh(self):
        for compiler, sanitizer in (("gcc", "address"), ("gcc", "thread"), ("clang", "thread")):
            with self.subTest(f"{compiler} {sanitizer}"):
                program = self.folder / sanitizer
                self.call(compiler, f"-fsanitize={sanitizer}", f"-I{ROOT}/include", ROOT / "test/programs/late_load.c",
                          "-o", program)
                self.call(PINDOWN, "run", program, BUILD / "lib/libpindown.so.0",
                          env={"ASAN_OPTIONS": "detect_leaks=0"})

    def test_loads_late_and_twice(self):
        library = BUILD / "lib/libpindown.so.0"
        self.assertEqual(self.call(PROGRAMS / "late_load", library).stderr, "")
        self.call(PROGRAMS / "late_load", library, shutil.copy(library, self.folder))

    def test_exports_nothing_but_its_own_names(self):
        symbols = self.call("nm", "-D", "--defined-only", "-j", BUILD / "lib/libpindown.so").stdout.split()
        self.assertEqual([name for name in symbols if not name.lower().startswith("pindown_")], [])
        self.assertNotRegex(self.call("ldd", BUILD / "lib/libpindown.so").stdout, "ucp|ucs|mpi|pmix")

    def test_unprivileged_with_a_small_pin_limit(self):
        self.call("cmake", "--install", BUILD, "--prefix", self.folder)
        program = shutil.copy(PROGRAMS / "mpi_staleness", self.folder)
        limit = ["prlimit", f"--memlock={8 << 20}"]
        who = {"user": 65534, "cwd": self.folder} if os.geteuid() == 0 else {}
        self.folder.chmod(0o777)
        pindown = self.folder / "bin/pindown"
        check = json.loads(self.call(*limit, pindown, "check", "--json", "--monitor", "hybrid", **who).stdout)
        self.assertEqual(check["changes"]["munmap"]["hybrid"]["result"], "fresh")
        done, ranks = self.mpi(OVER_OFI, *limit, program, *SCENES, pindown=pindown, env={"HOME": self.folder}, **who)
        self.assert_fresh_and_cached(done, ranks, SCENES)
        self.assertEqual(ranks[0]["max_bytes"], 6 << 20)

    def test_under_a_seccomp_filter(self):
        forbid = PROGRAMS / "forbid"
        check = json.loads(self.call(forbid, "userfaultfd", PINDOWN, "check", "--json").stdout)
        self.assertEqual(check["changes"]["madv_dontneed_raw"]["hybrid"]["result"], "fresh")
        self.assertIn("seccomp", check["left_out"]["strict"])
        self.assertIn("seccomp", self.call(forbid, "io_uring_setup", PINDOWN, "check", status=2).stderr)

        for call in ("io_uring_setup", "userfaultfd"):
            done, ranks = self.mpi(OVER_OFI, forbid, call, PROGRAMS / "mpi_staleness", *SCENES)
            self.assert_fresh_and_cached(done, ranks, SCENES)
