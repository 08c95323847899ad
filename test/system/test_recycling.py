"""When freed blocks are recycled under `pindown run`, and when the recycler steps aside."""
import re

from common import ALLOCATORS, BUILD, OVER_OFI, PINDOWN, PROGRAMS, ROOT, Case, mca

TEMPORARIES = PROGRAMS / "temporaries"
RUN = [PINDOWN, "run", "--"]
ANOTHER = "0 recycled: the program has another allocator"


class Recycling(Case):
    def says(self, text, *command, **options):
        self.assertIn(text, self.call(*command, **options).stdout)

    def compiled(self, *flags):
        self.call("gcc", f"-I{ROOT}/include", ROOT / "test/programs/temporaries.c", f"-L{BUILD}/lib",
                  f"-Wl,-rpath,{BUILD}/lib", "-lpindown", *flags, "-o", self.folder / "program")
        return self.folder / "program"

    def test_is_on_by_default_under_run_only(self):
        self.says("9 recycled: it runs", *RUN, TEMPORARIES)
        self.says("0 recycled: the program was not started by", TEMPORARIES)

    def test_setting_turns_it_off(self):
        for text in ("no", " Off ", "0"):
            self.says("0 recycled: PINDOWN_RECYCLE is off", *RUN, TEMPORARIES, env={"PINDOWN_RECYCLE": text})
        done = self.call(*RUN, TEMPORARIES, env={"PINDOWN_RECYCLE": "never"}, status=125)
        self.assertIn("give yes or no", done.stderr)

    def test_program_that_takes_the_address_of_free_still_has_it(self):
        (self.folder / "pointer.c").write_text("#include <stdlib.h>\nvoid* address(void) { return free; }")
        self.says("9 recycled", *RUN, self.compiled("-fno-pie", "-no-pie", self.folder / "pointer.c"))

    def test_steps_aside_for_another_allocator_before_or_after_it(self):
        for allocator in ALLOCATORS:
            with self.subTest(allocator):
                self.says(ANOTHER, *RUN, TEMPORARIES, env={"LD_PRELOAD": allocator})
                self.says(ANOTHER, *RUN, self.compiled("-Wl,--no-as-needed", f"-l:{allocator}"))

    def test_steps_aside_for_tools(self):
        self.says(ANOTHER, *RUN, self.compiled("-fsanitize=address"))
        self.says(ANOTHER, *RUN, TEMPORARIES, env={"LD_PRELOAD": "libmemusage.so"})
        self.says("0 recycled", *RUN, "valgrind", "-q", "--error-exitcode=1", TEMPORARIES)
        self.says("0 recycled: the program runs under Valgrind", *RUN, "valgrind", "-q", "--tool=none", TEMPORARIES)
        self.says("0 recycled: glibc checks the heap", *RUN, TEMPORARIES, env={"MALLOC_PERTURB_": 1})

    def test_steps_aside_where_a_parked_block_could_do_harm(self):
        for limit in ("--as", "--data"):
            self.says("0 recycled: the process's address space", "prlimit", f"{limit}={64 << 30}", *RUN, TEMPORARIES)
        self.says("0 recycled: ibv_fork_init", *RUN, TEMPORARIES, env={"RDMAV_FORK_SAFE": 1})

    def test_mpi_job_stops_faulting_its_temporaries_in(self):
        def faults_and_peak(done):
            return map(int, re.match(r"(\d+) faults, (\d+) KiB, 0 wrong", done.stdout).groups())

        # libfabric buffers what arrives early, so its peak follows the scheduler, with or without us.
        for flags, has_a_steady_peak in ((mca(pml="ob1", btl="self,vader"), True), (OVER_OFI, False)):
            with self.subTest(flags):
                program = [PROGRAMS / "mpi_temporaries", 40 << 20]
                stock_faults, stock_peak = faults_and_peak(self.mpi(flags, *program, pindown=None)[0])
                done, ranks = self.mpi(flags, *program)
                faults, peak = faults_and_peak(done)
                self.assertLess(faults * 5, stock_faults)
                if has_a_steady_peak:
                    self.assertLess(peak, stock_peak * 1.1)
                self.assertTrue(all(rank["recycled"] > 10 for rank in ranks) and len(ranks) == 2, ranks)
