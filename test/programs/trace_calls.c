/* Usage: trace_calls LIBRARY COMMAND...
 * Runs the command under ptrace, with the library preloaded. From the command's first getppid, it counts the
 * calls that can change pages, and those of them that the kernel did not get from libpindown's code. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "require.h"

static bool changes_pages(uint64_t number, const uint64_t* arguments) {
  const int advice = (int)arguments[2];
  if (number == SYS_madvise)
    return advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_REMOVE || advice > 23;
  if (number == SYS_brk) return arguments[0] != 0;
  return number == SYS_mmap || number == SYS_munmap || number == SYS_mremap || number == SYS_mprotect ||
         number == SYS_pkey_mprotect || number == SYS_shmat || number == SYS_shmdt ||
         number == SYS_remap_file_pages;
}

/* It copies the line of the list of mappings that has the address. */
static void find_mapping(pid_t thread, uint64_t address, char* line, int size) {
  snprintf(line, size, "/proc/%d/maps", thread);
  FILE* maps = fopen(line, "r");
  require(maps != NULL, "no list of mappings");
  char* end = NULL;
  while (fgets(line, size, maps) != NULL &&
         (strtoull(line, &end, 16) > address || strtoull(end + 1, NULL, 16) <= address)) {
  }
  fclose(maps);
}

int main(int argc, char** argv) {
  require(argc >= 3, "usage: trace_calls LIBRARY COMMAND...");
  const pid_t child = fork();
  if (child == 0) {
    require(setenv("LD_PRELOAD", argv[1], 1) == 0 && ptrace(PTRACE_TRACEME, 0, 0, 0) == 0, "ptrace");
    execvp(argv[2], argv + 2);
    require(false, "cannot run the command");
  }
  int status = 0;
  waitpid(child, &status, 0);
  ptrace(PTRACE_SETOPTIONS, child, 0,
         PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL);
  ptrace(PTRACE_SYSCALL, child, 0, 0);

  bool counting = false;
  long calls = 0;
  long unseen = 0;
  for (pid_t thread = 0;
       (thread = waitpid(-1, &status, __WALL)) > 0 && (thread != child || WIFSTOPPED(status));) {
    if (!WIFSTOPPED(status)) continue;
    struct __ptrace_syscall_info call = {0};
    const bool at_a_call = WSTOPSIG(status) == (SIGTRAP | 0x80);
    if (at_a_call) ptrace(PTRACE_GET_SYSCALL_INFO, thread, sizeof(call), &call);
    if (call.op == PTRACE_SYSCALL_INFO_ENTRY) counting = counting || call.entry.nr == SYS_getppid;
    if (call.op == PTRACE_SYSCALL_INFO_ENTRY && counting && changes_pages(call.entry.nr, call.entry.args)) {
      char line[512];
      find_mapping(thread, call.instruction_pointer, line, sizeof(line));
      ++calls;
      if (strstr(line, "/libpindown.so") == NULL && ++unseen <= 3)
        printf("call %d came from %s", (int)call.entry.nr, line);
    }
    const bool is_the_programs = !at_a_call && WSTOPSIG(status) != SIGTRAP && WSTOPSIG(status) != SIGSTOP;
    ptrace(PTRACE_SYSCALL, thread, 0, is_the_programs ? WSTOPSIG(status) : 0);
  }
  printf("%ld calls, %ld unseen\n", calls, unseen);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
