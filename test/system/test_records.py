"""What a process records about itself, and where."""
import json
import os
import signal
import time

from common import ALONE, BUILD, OVER_OFI, PINDOWN, PROGRAMS, ROOT, Case, is_at_least

CHANGER = PROGRAMS / "changed_buffer"


class Records(Case):
    def saved(self, *command, **env):
        stats = self.with_stats(*command, env=env)[1]
        return {row["source"]: row["count"] for row in stats["unseen_by_source"]}, stats["stale_requests"]

    def test_changes_that_a_stock_stack_misses_are_counted_and_named(self):
        for how, source in (("raw", "changed_buffer"), ("syscall", "changed_buffer"),
                            ("punch", "a call on a shared file")):
            self.assertEqual(self.saved(CHANGER, how), ({source: 3}, 9), how)
        eager = {"UCX_RNDV_THRESH": "inf"}  # else a later UCX makes a request for the send as well
        self.assertEqual(self.saved(PROGRAMS / "ucp_user", **ALONE, **eager), ({"ucp_user": 4}, 11))
        self.assertEqual(self.saved(PROGRAMS / "ucp_user", **ALONE, **self.conda("ucx-1.22"), PINDOWN_UCX="guard"),
                         ({"ucp_user": 4}, 4))
        self.assertEqual(self.saved(CHANGER, "raw", PINDOWN_MONITOR="uffd"), ({}, None))

    def test_job_that_was_not_saved_says_0_beside_any_stacks_hooks(self):
        rivals = ["pindown", "ucx,pindown", "pindown,ucx"] + ["ompi,pindown"] * (not is_at_least("ompi-c", "5"))
        for order in rivals:
            rival = ["sh", "-c", f'RIVAL_ORDER={order} LD_PRELOAD="$LD_PRELOAD:{PROGRAMS}/librival_hooks.so" exec "$@"',
                     "sh"]
            for how in ("nothing", "madvise", "munmap", "fixed", "shrink", "beside", "raw, munmap"):
                self.assertEqual(self.saved(*rival, CHANGER, how), ({}, 0), (order, how))

    def test_exec_keeps_the_record_of_a_program_that_had_a_cache(self):
        self.call(PINDOWN, "run", "--stats", self.folder, CHANGER, "raw", "exec", env={"PINDOWN_MONITOR": "uffd"})
        self.assertIn("PARTIAL", self.call(PINDOWN, "stat", self.folder, status=1).stdout)

    def test_time_and_bytes_are_recorded_for_our_cache_and_a_stacks_own(self):
        stats = self.with_stats(CHANGER, "munmap")[1]
        self.assertEqual((stats["bytes_hit"], stats["bytes_registered"]), (8 * 2**20 + 11 * 4096, 4 * 2**20 + 4096))
        guarded = self.with_stats(PROGRAMS / "ucp_user",
                                  env={**ALONE, **self.conda("ucx-1.22"), "PINDOWN_UCX": "guard"})[1]
        self.assertGreaterEqual(guarded["bytes_hit"], 7 << 18)
        for one in (stats, guarded):
            self.assertTrue(0 < one["register_seconds"] < time.time() - one["start"] + 1, one)

    def test_recycling_claims_only_what_glibc_would_have_lost(self):
        def claims(*arguments):
            stats = self.with_stats(PROGRAMS / "temporaries", *arguments)[1]
            self.assertGreaterEqual(stats["recycled"], 9)
            return stats["recycled_registered"] > 20, stats["recycled_bytes"] > 20 << 20, stats["recycled_seconds"] > 0
        self.assertEqual(claims(3), (True, True, True))
        self.assertEqual(claims(3, 0), (True, False, False), "untouched pages cost no fault")
        self.assertEqual(claims(1), (False, False, False), "glibc reuses a lone block")

    def test_profile_names_the_programs_line_with_sizes_and_causes(self):
        source = ROOT / "test/programs/changed_buffer.c"
        line = 1 + next(at for at, text in enumerate(source.read_text().splitlines()) if "pindown_acquire" in text)
        self.call(PINDOWN, "run", "--profile", "--stats", self.folder / "own", CHANGER, "munmap")
        self.assertRegex(self.call(PINDOWN, "stat", self.folder / "own").stdout,
                         rf" 5 +4.0 MiB +1 MiB +3 freed or changed +\w+ at .*(changed_buffer.c:{line}|inline.h:\d+)\n")
        self.call(PINDOWN, "run", "--profile", "--stats", self.folder / "guard", PROGRAMS / "ucp_user",
                  env={**ALONE, **self.conda("ucx-1.22"), "PINDOWN_UCX": "guard"})
        sites = json.loads(self.call(PINDOWN, "stat", "--json", self.folder / "guard").stdout)["call_sites"]
        self.assertEqual([site["ends"]["changed"] for site in sites if site["function"] == "map_once"], [4])

    def test_record_names_its_job_and_its_time(self):
        before = time.time()
        stats = self.with_stats(CHANGER, "nothing",
                                env={"SLURM_JOB_ID": 4711, "USER": "alice", "PINDOWN_MAX_BYTES": "5M"})[1]
        self.assertEqual([stats[name] for name in ("job", "user", "host", "max_bytes", "protection", "finished")],
                         ["4711", "alice", os.uname().nodename, 5 << 20, "full", True])
        self.assertEqual(f"pindown {stats['release']}\n", self.call(PINDOWN, "--version").stdout)
        self.assertTrue(before - 1 <= stats["start"] <= stats["end"] <= time.time())

    def test_killed_process_leaves_its_hits(self):
        process = self.start_waiting(PINDOWN, "run", "--stats", self.folder, CHANGER, "nothing", "wait")
        self.until(lambda: any(json.loads(file.read_text())["hits"] for file in self.folder.glob("*.json")))
        process.send_signal(signal.SIGKILL)
        process.wait()
        self.assertRegex(self.call(PINDOWN, "stat", self.folder).stdout,
                         r"(?s)1 of the processes were killed.*\nhits +22,")

    def test_job_that_opts_out_leaves_a_record_and_loads_nothing_more(self):
        script = f'eval "$({PINDOWN} env --stats site)"; PINDOWN_DISABLE=yes "$@"'
        self.call("sh", "-c", script, "sh", "mpirun", "--oversubscribe", "-n", 2, *OVER_OFI, PROGRAMS / "mpi_staleness",
                  "munmap", cwd=self.folder)
        self.assertRegex(self.call(PINDOWN, "stat", self.folder / "site", status=1).stdout,
                         "UNPROTECTED.*PINDOWN_DISABLE.* ranks 0-1 on ")
        done, stats = self.with_stats("cat", "/proc/self/maps", env={"PINDOWN_DISABLE": "yes"})
        self.assertEqual((stats["protection"], stats["finished"], "libpindown.so" in done.stdout),
                         ("opted-out", True, False))

    def test_statistics_never_cost_a_job_its_status(self):
        (self.folder / "gone").mkdir()
        closed_pipe = os.pipe()
        os.close(closed_pipe[0])
        for script in ("ulimit -f 0; exec 2>log", "cd gone; rmdir ../gone", f"ulimit -f 0; exec 2>&{closed_pipe[1]}"):
            self.call("bash", "-c", f'{script}; exec {PINDOWN} run --stats stats {CHANGER} nothing',
                      cwd=self.folder, pass_fds=[closed_pipe[1]])
        os.close(closed_pipe[1])
        self.assertEqual(list((self.folder / "stats").iterdir()), [])

    def test_users_share_a_pattern_safely(self):
        pindown = self.installed_for_everyone()
        site = self.folder / "site"
        site.mkdir()
        site.chmod(0o1777)
        (site / "2").symlink_to("/tmp")
        os.chown(site / "2", 1234, 1234, follow_symlinks=False)
        for job in ("1", "2", "../3"):
            self.call(pindown, "run", "--stats", site / "%j/%u", "true", user=65534, cwd="/",
                      env={"SLURM_JOB_ID": job, "USER": "nobody"})
        self.call(pindown, "run", "--stats", site / "%j/%u", "true", env={"SLURM_JOB_ID": 4, "USER": "root"})
        files = sorted(site.glob("**/*.json"))
        self.assertCountEqual([str(file.parent.relative_to(site)) for file in files],
                              ["1/nobody", ".", "_._3/nobody", "4/root"])
        self.assertEqual({file.stat().st_mode & 0o777 for file in files}, {0o600})
        for user, status, jobs in ((0, 0, ["1", "2", "../3", "4"]), (65534, 3, ["1", "2", "../3"])):
            done = self.call(pindown, "stat", "--json", site / "%j/%u", user=user, cwd="/", status=status)
            report = json.loads(done.stdout)
            self.assertCountEqual([job["id"] for job in report["jobs"]], jobs)

    def test_job_that_must_be_protected_fails_at_its_start(self):
        site = {**ALONE, "LD_PRELOAD": BUILD / "lib/pindown/libpindown-preload.so", "PINDOWN_REQUIRE": "Yes"}
        self.assertEqual(self.call(PROGRAMS / "ucp_user", env=site).stdout, "0 wrong\n")
        for setting, why in (({"PINDOWN_MAX_BYTES": "lots"}, "PINDOWN_MAX_BYTES"),
                             ({"PINDOWN_MONITOR": "uffd"}, "miss some changes")):
            done = self.call(PROGRAMS / "ucp_user", env={**site, **setting}, status=125)
            self.assertRegex(done.stderr, rf"\Apindown: PINDOWN_REQUIRE is set.*{why}.*\n\Z")
        self.call(PINDOWN, "run", "true", env={"PINDOWN_REQUIRE": "yes", "PINDOWN_MONITOR": "uffd"}, status=125)
        self.call(PROGRAMS / "ucp_user", env={**site, "PINDOWN_DISABLE": "yes"})
