/* MPI_Allreduce of 64 MiB, between buffers that are never freed. Only MPI's own temporaries come and go. */
#include <mpi.h>

enum { COUNT = 8 << 20 };
static double parts[COUNT];
static double sums[COUNT];

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  for (int i = 0; i < COUNT; ++i) parts[i] = i;
  for (int step = 0; step < 25; ++step)
    MPI_Allreduce(parts, sums, COUNT, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return MPI_Finalize();
}
