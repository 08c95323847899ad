/* Usage: mpi_temporaries BYTES. At each step two ranks allocate two arrays, swap their contents and free
 * them. Rank 0 prints the page faults of the later steps, and its peak of memory. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

int main(int argc, char** argv) {
  enum { EARLY = 3, STEPS = 10 };
  MPI_Init(&argc, &argv);
  const int bytes = (int)strtol(argv[1], NULL, 10);
  int rank = 0;
  int wrong = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  struct rusage early = {0};
  struct rusage end;
  for (int step = 0; step < STEPS; ++step) {
    if (step == EARLY) getrusage(RUSAGE_SELF, &early);
    char* out = memset(malloc(bytes), step + 1, bytes);
    char* in = calloc(1, bytes);
    wrong += in[0] != 0 || in[bytes - 1] != 0;
    MPI_Sendrecv(out, bytes, MPI_CHAR, !rank, 0, in, bytes, MPI_CHAR, !rank, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    wrong += memcmp(in, out, bytes) != 0;
    free(out);
    free(in);
  }
  getrusage(RUSAGE_SELF, &end);
  if (rank == 0)
    printf("%ld faults, %ld KiB, %d wrong\n", end.ru_minflt - early.ru_minflt, end.ru_maxrss, wrong);
  return MPI_Finalize();
}
