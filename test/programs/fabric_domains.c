/* Two of libfabric's domains cache one buffer, which is then discarded. It prints how many keys stayed the
 * same across a discard, and how many stayed the same without one. Then a forked child does the same with
 * domains of its own, and the parent once more. */
#define _GNU_SOURCE
#include <rdma/fi_domain.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "require.h"

enum { SIZE = 256 << 10, ROUNDS = 6, DISCARD_LOCKED = 24 };

static char* buffer;

static uint64_t key_in(struct fid_domain* domain) {
  struct fid_mr* region = NULL;
  require(fi_mr_reg(domain, buffer, SIZE, FI_REMOTE_READ, 0, 0, 0, &region, NULL) == 0, "fi_mr_reg");
  const uint64_t key = fi_mr_key(region);
  fi_close(&region->fid);
  return key;
}

static void open_domains(struct fid_domain** domains) {
  struct fi_info* hints = fi_allocinfo();
  hints->fabric_attr->prov_name = strdup("verbs");
  hints->ep_attr->type = FI_EP_MSG;
  hints->mode = UINT64_MAX;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  struct fi_info* info = NULL;
  struct fid_fabric* fabric = NULL;
  require(fi_getinfo(FI_VERSION(1, 14), NULL, NULL, 0, hints, &info) == 0, "no verbs provider");
  require(fi_fabric(info->fabric_attr, &fabric, NULL) == 0, "fi_fabric");
  for (int i = 0; i < 2; ++i) require(fi_domain(fabric, info, &domains[i], NULL) == 0, "fi_domain");
}

/* Whether the domain comes to keep the buffer, which may take it a moment after a change. */
static bool comes_to_keep(struct fid_domain* domain) {
  for (int tries = 0; tries < 20; ++tries, usleep(10000)) {
    const uint64_t key = key_in(domain);
    if (key_in(domain) == key) return true;
  }
  return false;
}

static void play(const char* who, struct fid_domain** domains) {
  int stale = 0;
  int kept = 0;
  for (int round = 0; round < ROUNDS; ++round) {
    memset(buffer, 1, SIZE);
    for (int i = 0; i < 2; ++i) kept += comes_to_keep(domains[i]);
    const uint64_t keys[2] = {key_in(domains[0]), key_in(domains[1])};
    madvise(buffer, SIZE, DISCARD_LOCKED); /* which libfabric's own hooks ignore */
    for (int i = 0; i < 2; ++i) stale += key_in(domains[i]) == keys[i];
  }
  printf("%s: %d stale, %d kept\n", who, stale, kept);
  fflush(stdout);
}

int main(void) {
  buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct fid_domain* domains[2];
  open_domains(domains);
  play("parent", domains);
  if (fork() == 0) {
    open_domains(domains);
    play("child", domains);
    _exit(0);
  }
  int status = 1;
  wait(&status);
  play("parent", domains);
  return status != 0 || fi_close(&domains[0]->fid) != 0 || fi_close(&domains[1]->fid) != 0;
}
