/* A verbs program with no cache. It checks that each call does what verbs promises, and prints how many keys
 * 50 registrations of one buffer had. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <sys/mman.h>

#include "require.h"

enum { BYTES = 1 << 18, ACCESS = IBV_ACCESS_LOCAL_WRITE };

int main(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  REQUIRE(devices != NULL && devices[0] != NULL);
  struct ibv_context* device = ibv_open_device(devices[0]);
  struct ibv_pd* pd = ibv_alloc_pd(device);
  static char buffer[BYTES];
  int keys = 0;
  uint32_t latest = 0;
  for (int i = 0; i < 50; ++i) {
    struct ibv_mr* mr = ibv_reg_mr(pd, buffer + i, BYTES - 100, ACCESS);
    REQUIRE(mr != NULL && mr->addr == buffer + i && mr->length == BYTES - 100 && mr->pd == pd);
    keys += mr->lkey != latest;
    latest = mr->lkey;
    REQUIRE(ibv_dereg_mr(mr) == 0);
  }

  struct ibv_mr* writable = ibv_reg_mr(pd, buffer, BYTES, ACCESS | IBV_ACCESS_REMOTE_WRITE);
  struct ibv_mr* closed = ibv_reg_mr(pd, buffer, BYTES, ACCESS);
  REQUIRE(writable != NULL && closed != NULL && writable->rkey != closed->rkey);
  REQUIRE(ibv_reg_mr(pd, buffer, BYTES, IBV_ACCESS_REMOTE_WRITE) == NULL && errno == EINVAL);
  REQUIRE(ibv_dereg_mr(writable) == 0 && ibv_dereg_mr(closed) == 0);

  REQUIRE(ibv_reg_mr(pd, (void*)8192, BYTES, ACCESS) == NULL && errno == EFAULT);
  struct ibv_mr* mr = ibv_reg_mr(pd, buffer, BYTES, ACCESS);
  REQUIRE(mr != NULL && ibv_dealloc_pd(pd) == EBUSY);
  /* Soft-RoCE itself cannot move a registration. */
  if (ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, buffer + 8, 16, 0) == 0)
    REQUIRE(mr->addr == buffer + 8 && mr->length == 16);
  REQUIRE(ibv_dereg_mr(mr) == 0 && ibv_dealloc_pd(pd) == 0);

  pd = ibv_alloc_pd(device);
  REQUIRE(ibv_dereg_mr(ibv_reg_mr(pd, buffer, BYTES, ACCESS)) == 0 && ibv_close_device(device) == 0);
  ibv_free_device_list(devices);
  printf("%d\n", keys);
  return 0;
}
