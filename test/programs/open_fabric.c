/* Opens one of libfabric's fabrics, and prints the version of glibc that it ran on. */
#include <gnu/libc-version.h>
#include <rdma/fabric.h>
#include <string.h>

#include "require.h"

int main(void) {
  const uint32_t version = FI_VERSION(1, 14);
  struct fi_info* hints = fi_allocinfo();
  hints->fabric_attr->prov_name = strdup("shm");
  struct fi_info* info = NULL;
  struct fid_fabric* fabric = NULL;
  require(fi_getinfo(version, NULL, NULL, 0, hints, &info) == 0, "no shm provider");
  require(fi_fabric(info->fabric_attr, &fabric, NULL) == 0, "fi_fabric");
  require(fabric->api_version == version, "an old version of fi_fabric was called");
  puts(gnu_get_libc_version());
  return fi_close(&fabric->fid);
}
