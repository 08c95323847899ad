/* Usage: spawner [PROGRAM KEY VALUE]
 * Starts copies of itself by each of the two calls of MPI, the first by that name and with that info. Each
 * prints its argument, and one of our settings. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  MPI_Init(NULL, NULL);
  MPI_Comm other = MPI_COMM_NULL;
  MPI_Comm_get_parent(&other);
  if (other != MPI_COMM_NULL) {
    const char* setting = getenv("PINDOWN_MAX_BYTES");
    printf("<%s> %s\n", argc > 1 ? argv[1] : "", setting != NULL ? setting : "nothing");
  } else {
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    char* program = rank == 0 ? argv[0] : (char*)8; /* it counts only at the root */
    MPI_Info info = MPI_INFO_NULL;
    if (argc > 3) {
      MPI_Info_create(&info);
      MPI_Info_set(info, argv[2], argv[3]);
    }
    MPI_Comm_spawn(argc > 3 ? argv[1] : program, MPI_ARGV_NULL, 1, info, 0, MPI_COMM_WORLD, &other,
                   MPI_ERRCODES_IGNORE);
    MPI_Comm_disconnect(&other);
    char* programs[] = {program, program};
    char** words[] = {(char*[]){"a b", NULL}, (char*[]){"--", NULL}};
    MPI_Comm_spawn_multiple(2, programs, words, (int[]){1, 1}, (MPI_Info[]){MPI_INFO_NULL, MPI_INFO_NULL}, 0,
                            MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
  }
  MPI_Comm_disconnect(&other);
  return MPI_Finalize();
}
