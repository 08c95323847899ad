"""`pindown run` and `pindown env`."""
import json
import signal

from common import BUILD, PINDOWN, Case


class Launcher(Case):
    def test_passes_arguments_as_they_are(self):
        words = ["", "a b", "[x,y]", "--", "--stats", "-h", "$(true)", "é"]
        for dashes in (["--"], []):
            done = self.call(PINDOWN, "run", *dashes, "printf", "<%s>", *words)
            self.assertEqual((done.stdout, done.stderr), ("".join(f"<{word}>" for word in words), ""))

    def test_passes_the_status_and_signals_through(self):
        self.call(PINDOWN, "run", "--", "sh", "-c", "exit 42", status=42)
        self.call(PINDOWN, "run", "--", "sh", "-c", "kill -USR1 $$", status=-signal.SIGUSR1)

    def test_adds_to_the_users_lists_once_and_keeps_their_choices(self):
        chosen = {"LD_PRELOAD": "libm.so.6", "OMPI_MCA_mca_base_component_path": "/site", "OMPI_MCA_rcache": "grdma"}
        done = self.call(PINDOWN, "run", PINDOWN, "run", "printenv", *chosen, env=chosen)
        self.assertEqual(done.stdout.splitlines(), [f"libm.so.6:{BUILD}/lib/pindown/libpindown-preload.so", "/site",
                                                    "grdma"])
        self.assertIn("keeping your OMPI_MCA_rcache=grdma", done.stderr)
        self.assertEqual(self.call(PINDOWN, "run", "true", env={"OMPI_MCA_rcache": "^gpusm"}).stderr, "")

    def test_statistics_that_cannot_be_written_stop_no_job(self):
        done = self.call(PINDOWN, "run", "--stats", "/proc/self", "--", "echo", "ran")
        self.assertEqual((done.stdout, done.stderr.count("cannot write statistics")), ("ran\n", 1))
        self.call(PINDOWN, "env", "--stats", "/proc/self", status=2)

    def test_agent_takes_the_settings_that_open_mpi_forwards(self):
        made = json.loads(self.call(PINDOWN, "env", "--json", env={"PINDOWN_MAX_BYTES": "1G"}).stdout)["variables"]
        forwarded = {name: value for name, value in made.items() if name.startswith("OMPI_")}
        done = self.call(*made["OMPI_MCA_orte_fork_agent"].split(), "printenv", "PINDOWN_MAX_BYTES", "LD_PRELOAD",
                         env=forwarded)
        self.assertEqual(done.stdout.splitlines(), ["1G", made["LD_PRELOAD"]])

    def test_names_what_is_wrong_before_the_job_starts(self):
        for arguments, env, status, words in [
            ([], {}, 125, "needs a command"),
            (["--frob", "true"], {}, 125, "--frob"),
            (["--", "no-such-program"], {}, 127, "no-such-program"),
            (["--", self.folder], {}, 126, "Permission denied"),
            (["--", "true"], {"PINDOWN_UCX": "both"}, 125, "give auto, plugin"),
            (["--", "true"], {"PINDOWN_MAX_BYTES": "1,5G"}, 125, "PINDOWN_MAX_BYTES"),
            (["--", "true"], {"PINDOWN_MONITOR": "Module"}, 125, "modprobe"),
        ]:
            with self.subTest(words):
                self.assertIn(words, self.call(PINDOWN, "run", *arguments, env=env, status=status).stderr)

    def test_env_gives_a_shell_what_run_gives(self):
        odd = self.folder / "it's $(here) `now`"
        script = self.call(PINDOWN, "env", "--stats", odd).stdout
        wanted = json.loads(self.call(PINDOWN, "env", "--json", "--stats", odd).stdout)["variables"]
        self.assertEqual(wanted["PINDOWN_STATS"], str(odd))
        self.assertEqual(self.call("sh", "-c", f"{script} printenv {' '.join(wanted)}").stdout.splitlines(),
                         list(wanted.values()))
        self.assertEqual(self.call(PINDOWN, "run", "--stats", odd, "printenv", "LD_PRELOAD", "PINDOWN_STATS").stdout,
                         f"{wanted['LD_PRELOAD']}\n{odd}\n")
        self.assertIn("\\$(here)", self.call(PINDOWN, "env", "--shell", "ModuleFile", "--stats", odd).stdout)

    def test_one_file_for_the_program_even_after_it_changes_folder(self):
        self.call(PINDOWN, "run", "--stats", "new/stats", "--", "bash", "-c", "cd /; /bin/true; exit", cwd=self.folder)
        [file] = (self.folder / "new/stats").iterdir()
        stats = json.loads(file.read_text())
        self.assertEqual((stats["version"], stats["hits"], stats["rank"]), (2, 0, None))

    def test_counts_a_program_that_links_the_library(self):
        self.call(PINDOWN, "run", "--stats", self.folder, "--", BUILD / "examples/fixed_buffers")
        [file] = self.folder.iterdir()
        stats = json.loads(file.read_text())
        self.assertEqual([stats[name] for name in ("hits", "misses", "invalidations")], [2, 2, 2])
