/* Each OpenSHMEM process puts a private buffer into its neighbour's symmetric one, again and again. */
#include <shmem.h>
#include <stdlib.h>
#include <string.h>

#include "require.h"

enum { SIZE = 256 << 10 };

int main(void) {
  shmem_init();
  char* to = shmem_malloc(SIZE);
  char* from = malloc(SIZE);
  for (char round = 1; round < 10; ++round) {
    shmem_putmem(to, memset(from, round, SIZE), SIZE, (shmem_my_pe() + 1) % shmem_n_pes());
    shmem_barrier_all();
    REQUIRE(to[0] == round && to[SIZE - 1] == round);
    shmem_barrier_all();
  }
  puts("all right");
  free(from);
  shmem_finalize();
  return 0;
}
