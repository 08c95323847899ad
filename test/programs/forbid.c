/* Usage: forbid SYSTEM_CALL COMMAND... Runs the command as a container might, with that call refused. */
#include <errno.h>
#include <seccomp.h>
#include <unistd.h>

int main(int argc, char** argv) {
  if (argc < 3) return 125;
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  int status = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), seccomp_syscall_resolve_name(argv[1]), 0);
  /* /dev/userfaultfd would be another way in. */
  const unsigned long new_userfaultfd = 0xAA00;
  if (seccomp_syscall_resolve_name(argv[1]) == SCMP_SYS(userfaultfd)) {
    status |= seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(ioctl), 1,
                               SCMP_A1(SCMP_CMP_EQ, new_userfaultfd, 0));
  }
  if (status == 0 && seccomp_load(filter) == 0) execvp(argv[2], argv + 2);
  return 125;
}
