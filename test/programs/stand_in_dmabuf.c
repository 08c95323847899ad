/* Preloaded, it lets Soft-RoCE register the dmabufs of stand_in_cuda.c, by pinning the pages of their memfds.
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

struct ibv_mr* ibv_reg_dmabuf_mr(struct ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                                 int access) {
  const off_t position = lseek(fd, 0, SEEK_CUR);
  if (position < 0) return NULL; /* EBADF is how UCX learns that dmabufs work */
  const size_t end = position + offset + length;
  char* pages = mmap(NULL, end, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (pages == MAP_FAILED) return NULL;
  struct ibv_mr* region = ibv_reg_mr_iova2(pd, pages + position + offset, length, iova, access);
  const int error = errno;
  munmap(pages, end);
  errno = error;
  return region;
}
