"""Real programs under ptrace: every call that can change pages must reach the kernel from a hook."""
import re

from common import ALLOCATORS, BUILD, PINDOWN, PROGRAMS, ROOT, Case

MONITOR = PROGRAMS / "libstart_monitor.so"
CHANGER = [PROGRAMS / "page_changer", PROGRAMS / "libodd_sites.so"]


class Traced(Case):
    def assert_all_seen(self, *command, first=(), doubt=None, env=None):
        """`first` is preloaded before the monitor. The control has no hooks, so all of its calls go unseen."""
        def trace(**more):
            preload = ":".join(map(str, [*first, MONITOR]))
            done = self.call(PROGRAMS / "trace_calls", preload, *command, env={**(env or {}), **more})
            return done, *map(int, re.search(r"(\d+) calls, (\d+) unseen", done.stdout).groups())

        _, calls, unseen = trace(WITHOUT_MONITOR=1)
        self.assertTrue(unseen == calls > 10, (calls, unseen))
        done, calls, unseen = trace()
        self.assertTrue(unseen == 0 and calls > 10, done.stdout)
        if doubt is None:
            self.assertNotIn("doubt", done.stderr)
        else:
            self.assertRegex(done.stderr, f"doubt: {doubt}")


class Hooks(Traced):
    def test_c_with_inline_calls_threads_and_dlclose(self):
        self.assert_all_seen(*CHANGER)

    def test_each_allocator(self):
        for allocator in ALLOCATORS:
            with self.subTest(allocator):
                self.assert_all_seen(*CHANGER, first=[allocator], env={"TCMALLOC_AGGRESSIVE_DECOMMIT": 1})

    def test_address_sanitizer(self):
        program = self.folder / "changer"
        self.call("gcc", "-fsanitize=address", "-static-libasan", f"-I{ROOT}/include",
                  ROOT / "test/programs/page_changer.c", "-o", program)
        self.assert_all_seen(program, CHANGER[1], env={"ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=1"})

    def test_python_with_numpy(self):
        self.assert_all_seen("/usr/bin/python3", "-c", "import numpy\n"
                             "for n in range(10, 25): numpy.fft.fft(numpy.ones(1000)), numpy.zeros(1 << n).sum()")

    def test_go(self):
        self.assert_all_seen(PROGRAMS / "growing_heap")


class Valgrind(Case):
    def test_program_runs_and_is_right(self):
        done = self.call("valgrind", "-q", "--tool=none", "--fair-sched=yes", PROGRAMS / "late_load",
                         BUILD / "lib/libpindown.so.0", status=None)
        self.assertIn("nothing hit", done.stdout + done.stderr, "it is the last check, after those for stale hits")
        self.assertRegex(done.stderr, "pindown: no registration is kept, .*Valgrind")
        self.assertRegex(self.call("valgrind", "-q", "--tool=none", PINDOWN, "info", status=1).stdout, "Valgrind")
