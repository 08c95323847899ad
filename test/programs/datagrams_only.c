/* Preloaded, it makes every RDMA device refuse reliable queue pairs, as EFA does. */
#include <errno.h>
#include <infiniband/verbs.h>

struct ibv_qp* ibv_create_qp(struct ibv_pd* pd, struct ibv_qp_init_attr* qp_init_attr) {
  (void)pd, (void)qp_init_attr;
  errno = EOPNOTSUPP;
  return NULL;
}
