"""`pindown top`."""
import json
import os
import shutil
import signal
import subprocess

from common import PINDOWN, PROGRAMS, Case

# Some kernels do not count what a ring pins if its maker is exempt from the limit.
WAITER = [*["setpriv", "--bounding-set=-ipc_lock"] * (os.geteuid() == 0), PROGRAMS / "changed_buffer", "raw", "wait"]
RANK = {"OMPI_COMM_WORLD_RANK": 5, "OMPI_COMM_WORLD_SIZE": 8, "OMPI_COMM_WORLD_LOCAL_SIZE": 1}


class Top(Case):
    def running(self, pindown=PINDOWN, **options):
        return {one["pid"]: one
                for one in json.loads(self.call(pindown, "top", "--json", **options).stdout)["processes"]}

    def test_shows_a_rank_while_it_runs_and_while_it_is_stopped(self):
        job = f'a "job" \\ {os.getpid()}'
        process = self.start_waiting(PINDOWN, "run", *WAITER, env={**RANK, "SLURM_JOB_ID": job})
        self.until(lambda: self.running()[process.pid]["hits"] == 19)
        process.send_signal(signal.SIGSTOP)
        self.until(lambda: self.running()[process.pid]["state"] == "stopped")
        seen = self.running()[process.pid]
        self.assertEqual([seen[name] for name in ("job", "rank", "protection", "stale_requests")], [job, 5, "full", 9])
        self.assertGreaterEqual(seen["pinned_bytes"], 1 << 20)
        self.assertEqual(self.call(PINDOWN, "top", "-n", 2, "-d", 0.01).stdout.count(f"in job {job} "), 2)
        metrics = self.call(PINDOWN, "top", "--prometheus").stdout
        self.assertIn(f'job_id={json.dumps(job)}}} {seen["pinned_bytes"]}\n', metrics)
        for line in metrics.splitlines():
            self.assertRegex(line,
                             r'^(# (HELP|TYPE) pindown_\w+ .+|pindown_\w+(\{(\w+="([^"\\]|\\.)*",?)+\})? [\d.e-]+)$')
        process.kill()
        process.wait()
        self.assertNotIn(process.pid, self.running())

    def test_shows_what_runs_without_pindown_and_makes_up_no_figure(self):
        sleeper = ["sh", "-c", "echo ready; read -r _"]
        opted_out = self.start_waiting(*sleeper, env={**RANK, "PINDOWN_DISABLE": "Yes", "LD_PRELOAD": "libucp.so.0"})
        stock = self.start_waiting(*sleeper, env={**RANK, "LD_PRELOAD": "libucp.so.0"})
        wrapper = self.start_waiting(*sleeper, env=RANK)
        pins = self.start_waiting(*WAITER)
        seen = self.running()
        self.assertEqual([seen.get(one.pid, {}).get("protection") for one in (opted_out, stock, wrapper, pins)],
                         ["opted-out", "none", None, "unknown"])
        self.assertRegex(self.call(PINDOWN, "top").stdout, rf" {pins.pid} .* 1(\.\d)? MiB( +-){{4}}\n")
        self.assertNotRegex(self.call(PINDOWN, "top", "--prometheus").stdout, f'hits_total.*pid="{stock.pid}"')

    def test_root_sees_every_namespace_and_user_and_a_user_sees_only_their_own(self):
        pindown, nobody = self.installed_for_everyone(), {"user": 65534, "cwd": "/"}
        namespaces = ["unshare", "--net", "--mount"]
        if self.call(*namespaces, "true", status=None).returncode != 0:
            self.skipTest("new namespaces are forbidden here")
        roots = self.start_waiting(*namespaces, PINDOWN, "run", *WAITER)
        program = shutil.copy(PROGRAMS / "changed_buffer", self.folder)
        theirs = self.start_waiting(pindown, "run", program, "raw", "wait",
                                    env={"LD_PRELOAD": self.folder / "lib/libpindown.so"}, **nobody)
        self.assertEqual([(self.running()[one.pid]["user"], self.running()[one.pid]["protection"])
                          for one in (roots, theirs)],
                         [("root", "full"), ("nobody", "full")])
        self.assertEqual(list(self.running(pindown, **nobody)), [theirs.pid])

    def test_refuses_a_bad_delay_and_ends_when_it_cannot_write(self):
        for delay in ("1s", "nan", "0"):
            self.assertIn("a number of seconds", self.call(PINDOWN, "top", "-d", delay, status=2).stderr)
        with open("/dev/full", "w") as full:
            done = subprocess.run([PINDOWN, "top", "-n", "100000"], stdout=full, stderr=subprocess.PIPE, timeout=600)
        self.assertEqual((done.returncode, done.stderr), (2, b"pindown: cannot write the output\n"))
