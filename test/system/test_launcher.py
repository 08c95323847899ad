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
        self.assertIn("LD_PRELOAD", self.call(PINDOWN, "env", env={"PINDOWN_STATS": "/proc/self"}).stdout)

    def test_open_mpi_forwards_the_settings_of_the_launch_and_finds_programs_as_it_did(self):
        (self.folder / "in").mkdir()
        for program in ("here", "in/there"):
            (self.folder / program).write_text("#!/bin/sh\nprintenv OMPI_PINDOWN_MAX_BYTES\n")
            (self.folder / program).chmod(0o755)
        done = self.call("sh", "-c", f'eval "$({PINDOWN} env)"; export PINDOWN_MAX_BYTES=1G; '
                         "mpirun -n 1 here && mpirun -n 1 --path $PWD/in there", cwd=self.folder)
        self.assertEqual(done.stdout, "1G\n1G\n")
        done = self.call(PINDOWN, "run", "--agent", "--", "printenv", "PINDOWN_MAX_BYTES", "LD_PRELOAD",
                         env={"OMPI_PINDOWN_MAX_BYTES": "1G"})
        self.assertEqual(done.stdout, f"1G\n{BUILD}/lib/pindown/libpindown-preload.so\n")

    def test_disabled_runs_the_command_whatever_the_other_settings(self):
        env = {"PINDOWN_DISABLE": " Yes ", "PINDOWN_MONITOR": "module"}
        self.assertEqual(self.call(PINDOWN, "run", "printenv", "LD_PRELOAD", env=env, status=1).stderr, "")
        self.assertIn("give yes", self.call(PINDOWN, "run", "true", env={"PINDOWN_DISABLE": "ture"}, status=125).stderr)

    def test_misspelt_setting_warns(self):
        for name, meant in [("PINDOWN_DISABLED", "PINDOWN_DISABLE"), ("pindown_disable", "PINDOWN_DISABLE"),
                            ("Pindown_Stats", "PINDOWN_STATS"), ("PINDOWN_UCX_MODE", "PINDOWN_UCX")]:
            self.assertEqual(self.call(PINDOWN, "run", "true", env={name: "1"}).stderr,
                             f"pindown: {name} is not a setting; there is {meant}\n")
        self.assertEqual(self.call(PINDOWN, "run", "true", env={"PINDOWN_UCX": "off", "PINDOWN_ROOT": "/"}).stderr, "")

    def test_spaces_around_the_statistics_folder_do_not_matter(self):
        self.call(PINDOWN, "run", "true", env={"PINDOWN_STATS": " my stats "}, cwd=self.folder)
        preload = BUILD / "lib/pindown/libpindown-preload.so"
        self.call(BUILD / "examples/fixed_buffers", env={"PINDOWN_STATS": " my stats ", "LD_PRELOAD": preload},
                  cwd=self.folder)
        self.assertEqual([(one.name, len(list(one.iterdir()))) for one in self.folder.iterdir()], [("my stats", 2)])
        self.call(PINDOWN, "stat", " my stats ", cwd=self.folder)

    def test_tail_call_from_a_local_library_reaches_the_real_function(self):
        self.call("gcc", "-O2", "-shared", "-fPIC", "-xc", "-", "-libverbs", "-o", self.folder / "thin.so",
                  input="int ibv_fork_init(void); int thin(void) { return ibv_fork_init(); }")
        code = "import ctypes; exit(ctypes.CDLL('./thin.so').thin())"
        self.call(PINDOWN, "run", "/usr/bin/python3", "-c", code, cwd=self.folder, env={"RDMAV_FORK_SAFE": 1})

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
        for shell, start in (("/bin/Bash", "export"), ("tcsh", "setenv"), ("fish", "set -gx"), ("lmod", "append_path")):
            self.assertRegex(self.call(PINDOWN, "env", "--shell", shell).stdout, rf'\A{start}."?LD_PRELOAD')
        module = self.call(PINDOWN, "env", "--shell", "ModuleFile", "--stats", odd, env={"LD_PRELOAD": "libm.so.6"})
        self.assertRegex(module.stdout, r'(?s)append-path LD_PRELOAD "/.*\\\$\(here\)')

    def test_one_file_for_the_program_even_after_it_changes_folder(self):
        self.call(PINDOWN, "run", "--stats", "new/stats", "--", "bash", "-c", "cd /; /bin/true; exit", cwd=self.folder)
        [file] = (self.folder / "new/stats").iterdir()
        stats = json.loads(file.read_text())
        self.assertEqual((stats["version"], stats["hits"], stats["rank"]), (3, 0, None))

    def test_counts_a_program_that_links_the_library(self):
        self.call(PINDOWN, "run", "--stats", self.folder, "--", BUILD / "examples/fixed_buffers")
        [file] = self.folder.iterdir()
        stats = json.loads(file.read_text())
        self.assertEqual([stats[name] for name in ("hits", "misses", "invalidations")], [2, 2, 2])
