"""Each allocation and each system call that the library makes fails in turn."""
from collections import Counter

from common import PROGRAMS, Case

VICTIM = PROGRAMS / "fault_victim"
# The first two mark the library's calls. The rest return no errno, or glibc ends the process if they do.
SPARED = {"getppid", "getpgid", "getpid", "brk", "futex", "rt_sigprocmask", "rt_sigaction", "sched_yield", "nanosleep",
          "gettid"}


class Faults(Case):
    def test_each_allocation(self):
        allocations = int(self.call(VICTIM).stdout)
        self.assertGreater(allocations, 50)
        for failing in range(1, allocations + 1):
            self.call(VICTIM, failing)

    def test_each_system_call(self):
        log = self.folder / "log"
        self.call("strace", "-o", log, VICTIM)
        seen, calls, inside = Counter(), [], False
        for line in log.read_text().splitlines():
            name = line.split("(")[0]
            seen[name] += 1
            inside = name == "getppid" or (inside and name != "getpgid")
            if inside and name not in SPARED and "F_GETSIG" not in line:  # that fails only on a closed descriptor
                calls.append((name, seen[name]))
        self.assertGreater(len(calls), 100)
        for name, nth in calls:
            with self.subTest(call=name, nth=nth):
                self.call("strace", "-o", log, "-e", f"trace={name}", "-e", f"inject={name}:error=ENOMEM:when={nth}",
                          VICTIM, timeout=30)
