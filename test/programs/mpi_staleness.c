/* Two ranks exchange buffers whose pages keep changing. Each argument names a scene, and rank 0 prints
 * "SCENE: N wrong of M" for it. */
#define _GNU_SOURCE
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "raw_discard.h"

enum { SIZE = 256 << 10, DONTNEED_LOCKED = 24 };

static int rank;
static _Atomic int wrong;
static _Atomic int messages;

static char* map(void* where) {
  char* buffer = mmap(where, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (buffer == MAP_FAILED) MPI_Abort(MPI_COMM_WORLD, 1);
  return buffer;
}

static void judge(const char* buffer, int pattern) {
  ++messages;
  if (buffer[0] != (char)pattern || memcmp(buffer, buffer + 1, SIZE - 1) != 0) ++wrong;
}

static void exchange(char* buffer, int pattern, int tag) {
  memset(buffer, rank == 0 ? pattern : 0, SIZE);
  if (rank == 0) {
    MPI_Send(buffer, SIZE, MPI_CHAR, 1, tag, MPI_COMM_WORLD);
  } else {
    MPI_Recv(buffer, SIZE, MPI_CHAR, 0, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    judge(buffer, pattern);
  }
}

/* By libc, by an inline system call and by newer advice, in turn. */
static void discard(char* buffer, int turn) {
  if (turn % 3 == 0) madvise(buffer, SIZE, MADV_DONTNEED);
  if (turn % 3 == 1) raw_discard(buffer, SIZE);
  if (turn % 3 == 2) madvise(buffer, SIZE, DONTNEED_LOCKED);
}

static void* send_and_discard(void* tag) {
  char* buffer = map(NULL);
  for (int message = 0; message < 36; ++message) {
    exchange(buffer, message + 1, *(int*)tag);
    if (message % 3 == 2) discard(buffer, message / 3);
  }
  munmap(buffer, SIZE);
  return NULL;
}

static void scene_discard(void) { send_and_discard(&(int){0}); }

static void scene_threads(void) {
  pthread_t other;
  pthread_create(&other, NULL, send_and_discard, &(int){1});
  scene_discard();
  pthread_join(other, NULL);
}

static void scene_steady(void) {
  char* buffer = map(NULL);
  for (int message = 0; message < 50; ++message) exchange(buffer, message + 1, 0);
}

static void scene_read_only(void) {
  char* buffer = memset(map(NULL), 1, SIZE);
  if (rank == 0) mprotect(buffer, SIZE, PROT_READ);
  for (int message = 0; message < 6; ++message) {
    if (rank == 0) MPI_Send(buffer, SIZE, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
    if (rank == 0) continue;
    MPI_Recv(memset(buffer, 0, SIZE), SIZE, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    judge(buffer, 1);
  }
}

static void scene_free(void) {
  for (int message = 0; message < 12; message += 2) {
    char* buffer = malloc(40 << 20); /* glibc always returns this much to the kernel */
    exchange(buffer, message + 1, 0);
    exchange(buffer, message + 2, 0);
    free(buffer);
  }
}

static void scene_munmap(void) {
  char* buffer = NULL;
  for (int message = 0; message < 12; message += 2) {
    buffer = map(buffer);
    exchange(buffer, message + 1, 0);
    exchange(buffer, message + 2, 0);
    munmap(buffer, SIZE);
  }
}

static void scene_windows(void) {
  char* exposed = map(NULL);
  char* local = map(NULL);
  for (int turn = 0; turn < 6; ++turn) {
    MPI_Win window = MPI_WIN_NULL;
    memset(exposed, 0, SIZE);
    memset(local, rank == 0 ? turn + 1 : 0, SIZE);
    MPI_Win_create(exposed, SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    if (rank == 0) MPI_Put(local, SIZE, MPI_CHAR, 1, 0, SIZE, MPI_CHAR, window);
    MPI_Win_fence(0, window);
    if (rank == 1) judge(exposed, turn + 1);
    if (rank == 0) MPI_Get(memset(local, 0, SIZE), SIZE, MPI_CHAR, 1, 0, SIZE, MPI_CHAR, window);
    MPI_Win_fence(0, window);
    if (rank == 0) judge(local, turn + 1);
    MPI_Win_free(&window);
    if (turn % 2 == 0) continue;
    discard(exposed, turn);
    discard(local, turn);
  }
}

static void scene_collectives(void) {
  char* given = map(NULL);
  char* sum = map(NULL);
  for (int turn = 0; turn < 6; ++turn) {
    MPI_Bcast(memset(given, rank == 0 ? turn + 1 : 0, SIZE), SIZE, MPI_CHAR, 0, MPI_COMM_WORLD);
    judge(given, turn + 1);
    MPI_Allreduce(given, sum, SIZE, MPI_SIGNED_CHAR, MPI_SUM, MPI_COMM_WORLD);
    judge(sum, 2 * (turn + 1));
    discard(turn % 2 == 0 ? given : sum, turn);
  }
}

static void scene_children(void) {
  char* buffer = map(NULL);
  exchange(buffer, 1, 0);
  if (system("exit 0") != 0) ++wrong;
  exchange(buffer, 2, 0);
  const pid_t child = fork();
  if (child == 0) _exit(buffer[0] != 2);
  int status = 1;
  if (waitpid(child, &status, 0) != child || status != 0) ++wrong;
  exchange(buffer, 3, 0);
}

static void scene_many(void) {
  char* buffers[16];
  for (int i = 0; i < 16; ++i) buffers[i] = map(NULL);
  for (int message = 0; message < 48; ++message) {
    exchange(buffers[message / 2 % 16], message + 1, 0);
    if (message % 8 == 7) discard(buffers[message / 2 % 16], message);
  }
}

static void scene_until_killed(void) {
  puts("ready");
  fflush(stdout);
  pause();
}

static const struct {
  const char* name;
  void (*play)(void);
} scenes[] = {{"discard", scene_discard},
              {"threads", scene_threads},
              {"steady", scene_steady},
              {"read_only", scene_read_only},
              {"free", scene_free},
              {"munmap", scene_munmap},
              {"windows", scene_windows},
              {"collectives", scene_collectives},
              {"children", scene_children},
              {"many", scene_many},
              {"until_killed", scene_until_killed}};

int main(int argc, char** argv) {
  int wanted = MPI_THREAD_SINGLE;
  for (int i = 1; i < argc; ++i) {
    if (strcmp(argv[i], "threads") == 0) wanted = MPI_THREAD_MULTIPLE;
  }
  int provided = 0;
  MPI_Init_thread(NULL, NULL, wanted, &provided);
  if (provided < wanted) MPI_Abort(MPI_COMM_WORLD, 1);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int i = 1; i < argc; ++i) {
    wrong = messages = 0;
    for (size_t scene = 0; scene < sizeof(scenes) / sizeof(scenes[0]); ++scene) {
      if (strcmp(argv[i], scenes[scene].name) == 0) scenes[scene].play();
    }
    int counts[2] = {wrong, messages};
    MPI_Allreduce(MPI_IN_PLACE, counts, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%s: %d wrong of %d\n", argv[i], counts[0], counts[1]);
  }
  return MPI_Finalize();
}
