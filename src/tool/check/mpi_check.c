/* Usage: mpi_check [--gpu | --spawn]
 * The program that `pindown check --mpi` builds. Each rank of the lower half sends to one of the upper, from
 * each kind of buffer in turn. For each kind, rank 0 prints
 * "pindown-check KIND WRONG MESSAGES REGISTRATIONS MICROSECONDS". It is one file, for any site's mpicc. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SIZE = 256 << 10, MESSAGES = 36, USES_BETWEEN_CHANGES = 3, READ_WRITE = PROT_READ | PROT_WRITE };

static void require(int fact, const char* what) {
  if (fact) return;
  fprintf(stderr, "mpi_check: %s failed\n", what);
  exit(1);
}

/* The program's own functions come before every library's, so these count the calls of verbs. */

static long registrations;
static __thread int depth; /* one of them may call another */

static void* call_verbs(const char* name, void* pd, uint64_t a, uint64_t b, uint64_t c, uint64_t d,
                        uint64_t e) {
  /* Before glibc 2.36, RTLD_NEXT would give the oldest version of ibv_reg_mr. */
  void* (*real)(void*, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t) =
      dlsym(dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
  ++depth;
  void* region = real(pd, a, b, c, d, e);
  if (--depth == 0 && region != NULL) __atomic_add_fetch(&registrations, 1, __ATOMIC_RELAXED);
  return region;
}
/* NOLINTBEGIN(bugprone-macro-parentheses): it defines a function */
#define COUNTED(name)                                                                \
  void* name(void* pd, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e) { \
    return call_verbs(#name, pd, a, b, c, d, e);                                     \
  }
/* NOLINTEND(bugprone-macro-parentheses) */
COUNTED(ibv_reg_mr)
COUNTED(ibv_reg_mr_iova)
COUNTED(ibv_reg_mr_iova2)
COUNTED(ibv_reg_dmabuf_mr)

/* Each kind gives the buffer for the next few messages. It gets the last one, or NULL the first time. */

static MPI_Comm group;
static int rank;
static void* cuda;

static char* map(void* where, int flags, int file) {
  char* buffer = mmap(where, SIZE, READ_WRITE, flags, file, 0);
  require(buffer != MAP_FAILED, "mmap");
  return buffer;
}

static char* reused(char* last) { return last != NULL ? last : malloc(SIZE); }

static char* freed(char* last) {
  free(last);
  return malloc(40 << 20); /* glibc always returns this much to the kernel */
}

/* As NumPy's arrays are, each is used once. */
static char* temporary(char* last) {
  free(last);
  return malloc((size_t)2 * SIZE);
}

static char* unmapped(char* last) {
  if (last != NULL) munmap(last, SIZE);
  return map(last, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

/* As Go's runtime and some allocators do it, past libc. */
static char* discarded(char* last) {
  if (last == NULL) return unmapped(NULL);
#if defined(__x86_64__)
  long number = SYS_madvise;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(last), "S"((long)SIZE), "d"((long)MADV_DONTNEED)
                   : "rcx", "r11", "memory");
#else
  syscall(SYS_madvise, last, (long)SIZE, (long)MADV_DONTNEED);
#endif
  return last;
}

static char* static_array(char* last) {
  static char array[SIZE];
  return last != NULL ? last : array;
}

static MPI_Win window = MPI_WIN_NULL;

static char* shared_window(char* last) {
  if (last != NULL) return last;
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_set_errhandler(node, MPI_ERRORS_RETURN);
  if (MPI_Win_allocate_shared(SIZE, 1, MPI_INFO_NULL, node, &last, &window) != MPI_SUCCESS) last = NULL;
  MPI_Comm_free(&node);
  return last;
}

static MPI_Win plain_window = MPI_WIN_NULL;

static char* allocated_window(char* last) {
  if (last != NULL) return last;
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
  if (MPI_Win_allocate(SIZE, 1, MPI_INFO_NULL, copy, &last, &plain_window) != MPI_SUCCESS) last = NULL;
  MPI_Comm_free(&copy);
  return last;
}

static char* shared_anonymous(char* last) {
  return last != NULL ? last : map(NULL, MAP_SHARED | MAP_ANONYMOUS, -1);
}

static char* segment(char* last) {
  if (last != NULL) return last;
  const int id = shmget(IPC_PRIVATE, SIZE, 0600);
  last = shmat(id, NULL, 0);
  shmctl(id, IPC_RMID, NULL);
  return last != (char*)-1 ? last : NULL;
}

static char* shared_file(char* last) {
  if (last != NULL) return last;
  char name[] = "/dev/shm/pindown-check-XXXXXX";
  const int file = mkstemp(name);
  if (file < 0) return NULL;
  last = ftruncate(file, SIZE) == 0 ? map(NULL, MAP_SHARED, file) : NULL;
  close(file);
  unlink(name);
  return last;
}

static void call_cuda(const char* name, const void* a, uintptr_t b, size_t c) {
  int (*function)(const void*, uintptr_t, size_t) = dlsym(cuda, name);
  require(function != NULL && function(a, b, c) == 0, name);
}

static char* gpu(char* last) {
  if (last == NULL) call_cuda("cuMemAlloc_v2", &last, SIZE, 0);
  return last;
}

static char* gpu_freed(char* last) {
  if (last != NULL) call_cuda("cuMemFree_v2", last, 0, 0);
  return gpu(NULL);
}

static void start_cuda(void) {
  void* context = NULL;
  require((cuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL)) != NULL, "loading libcuda.so.1");
  call_cuda("cuInit", NULL, 0, 0);
  call_cuda("cuDevicePrimaryCtxRetain", &context, 0, 0);
  call_cuda("cuCtxSetCurrent", context, 0, 0);
}

struct kind {
  const char* name;
  char* (*next)(char* last);
  int on_gpu;
};

/* Returns the seconds that the message took, and counts it if its bytes were wrong. */
static double exchange(const struct kind* kind, char* buffer, int message, long* wrong) {
  static char staged[SIZE];
  int ranks = 0;
  MPI_Comm_size(group, &ranks);
  const int half = ranks / 2;
  const int sends = rank < half;
  const char pattern = (char)(message + 1);
  require(buffer != NULL, "getting a buffer");
  char* bytes = kind->on_gpu ? staged : buffer;
  memset(bytes, sends ? pattern : 0, SIZE);
  if (kind->on_gpu) call_cuda("cuMemcpyHtoD_v2", buffer, (uintptr_t)staged, SIZE);

  MPI_Barrier(group);
  if (rank >= 2 * half) return 0;
  const double start = MPI_Wtime();
  if (sends) MPI_Send(buffer, SIZE, MPI_CHAR, rank + half, 0, group);
  if (!sends) MPI_Recv(buffer, SIZE, MPI_CHAR, rank - half, 0, group, MPI_STATUS_IGNORE);
  const double seconds = MPI_Wtime() - start;

  if (kind->on_gpu) call_cuda("cuMemcpyDtoH_v2", staged, (uintptr_t)buffer, SIZE);
  int differs = 0;
  for (size_t i = 0; !sends && i < SIZE; ++i) differs |= bytes[i] != pattern;
  *wrong += differs;
  return seconds;
}

static int in_order(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

/* The wrong messages are those of all ranks. The registrations and the median time are the worst rank's. */
static void try_kind(const struct kind* kind) {
  char* buffer = kind->next(NULL);
  int everywhere = buffer != NULL;
  MPI_Allreduce(MPI_IN_PLACE, &everywhere, 1, MPI_INT, MPI_MIN, group);
  /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): each kind's last buffer stays until the exit */
  if (!everywhere || buffer == NULL) return;

  const long before = registrations;
  double seconds[MESSAGES];
  long wrong = 0;
  for (int message = 0; message < MESSAGES; ++message) {
    if (message != 0 && (message % USES_BETWEEN_CHANGES == 0 || kind->next == temporary))
      buffer = kind->next(buffer);
    seconds[message] = exchange(kind, buffer, message, &wrong);
  }
  qsort(seconds, MESSAGES, sizeof(double), in_order);
  double worst[2] = {(double)(registrations - before), seconds[MESSAGES / 2] * 1e6};
  int ranks = 0;
  MPI_Comm_size(group, &ranks);
  MPI_Allreduce(MPI_IN_PLACE, worst, 2, MPI_DOUBLE, MPI_MAX, group);
  MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, group);
  if (rank == 0 && kind->name != NULL)
    printf("pindown-check %s %ld %d %.0f %.1f\n", kind->name, wrong, ranks / 2 * MESSAGES, worst[0],
           worst[1]);
  fflush(stdout);
}

/* The first rank starts one more, and sends to it. */
static void try_a_spawned_rank(char* program) {
  static const struct kind kinds[] = {{NULL, reused, 0}, {"spawned", discarded, 0}};
  char* words[] = {"--spawn", NULL};
  MPI_Comm other = MPI_COMM_NULL;
  MPI_Comm_get_parent(&other);
  const int is_child = other != MPI_COMM_NULL;
  if (!is_child && rank != 0) return;
  if (!is_child)
    MPI_Comm_spawn(program, words, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE);
  MPI_Intercomm_merge(other, is_child, &group);
  MPI_Comm_rank(group, &rank);
  try_kind(&kinds[0]);
  try_kind(&kinds[1]);
  MPI_Comm_free(&group);
  MPI_Comm_disconnect(&other);
}

int main(int argc, char** argv) {
  /* The first only sets up the connections. */
  static const struct kind kinds[] = {{NULL, reused, 0},
                                      {"reused", reused, 0},
                                      {"freed", freed, 0},
                                      {"temporary", temporary, 0},
                                      {"unmapped", unmapped, 0},
                                      {"discarded", discarded, 0},
                                      {"static", static_array, 0},
                                      {"window", shared_window, 0},
                                      {"rma_window", allocated_window, 0},
                                      {"dev_shm", shared_file, 0},
                                      {"shared_anon", shared_anonymous, 0},
                                      {"sysv", segment, 0},
                                      {"gpu", gpu, 1},
                                      {"gpu_freed", gpu_freed, 1}};
  if (argc > 1 && strcmp(argv[1], "--gpu") == 0) start_cuda();
  MPI_Init(NULL, NULL);
  int ranks = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (argc > 1 && strcmp(argv[1], "--spawn") == 0) return try_a_spawned_rank(argv[0]), MPI_Finalize();
  group = MPI_COMM_WORLD;
  require(ranks >= 2, "finding a second rank");
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  int length = 0;
  MPI_Get_library_version(version, &length);
  if (rank == 0) printf("pindown-mpi %.*s\n", (int)strcspn(version, ",\n"), version);
  for (size_t i = 0; i < sizeof(kinds) / sizeof(kinds[0]); ++i) {
    if (!kinds[i].on_gpu || cuda != NULL) try_kind(&kinds[i]);
  }
  if (window != MPI_WIN_NULL) MPI_Win_free(&window);
  if (plain_window != MPI_WIN_NULL) MPI_Win_free(&plain_window);
  return MPI_Finalize();
}
