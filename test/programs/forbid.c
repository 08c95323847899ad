/* Usage: forbid SYSTEM_CALL|PROCMAP_QUERY COMMAND...
 * Runs the command under a seccomp filter, as a container might, or as if Linux were older than 6.11. */
#include <errno.h>
#include <seccomp.h>
#include <string.h>
#include <unistd.h>

#include "require.h"

static int forbid_ioctl(scmp_filter_ctx filter, uint32_t request, int error) {
  const struct scmp_arg_cmp is_request = {1, SCMP_CMP_MASKED_EQ, UINT32_MAX, request};
  return seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(error), SCMP_SYS(ioctl), 1, &is_request);
}

int main(int argc, char** argv) {
  require(argc >= 3, "usage: forbid SYSTEM_CALL|PROCMAP_QUERY COMMAND...");
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  int status = 0;
  if (strcmp(argv[1], "PROCMAP_QUERY") == 0) {
    status = forbid_ioctl(filter, 0xc0686611, ENOTTY);
  } else {
    status = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), seccomp_syscall_resolve_name(argv[1]), 0);
  }
  /* /dev/userfaultfd would be another way in. */
  if (strcmp(argv[1], "userfaultfd") == 0) status |= forbid_ioctl(filter, 0xaa00, EPERM);
  require(status == 0 && seccomp_load(filter) == 0, "cannot load the filter");
  execvp(argv[2], argv + 2);
  require(false, "cannot run the command");
}
