/* Usage: ucp_user [fork]
 * Two of UCX's workers send to each other from a buffer that is discarded past libc, and it prints how many
 * messages were wrong. With `fork`, it prints how much a child got a copy of. It is also built as a module,
 * which with BY_NAME does not link UCX. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>

#include "raw_discard.h"
#include "require.h"

#ifdef BY_NAME
#define UCP(name) ((__typeof__(&ucp_##name))dlsym(libucp, "ucp_" #name))
#else
#define UCP(name) ucp_##name
#endif

enum { SIZE = 256 << 10, LARGE = 64 << 20 };

static void* libucp;
static ucp_context_h context;
static ucp_worker_h workers[2];

static char* filled(size_t size) {
  return memset(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, size);
}

/* The `self` domain copies its messages, so only this makes it register. */
static void map_once(void* buffer, size_t size) {
  const ucp_mem_map_params_t bytes = {
      .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
      .address = buffer,
      .length = size};
  ucp_mem_h handle = NULL;
  REQUIRE(UCP(mem_map)(context, &bytes, &handle) == UCS_OK && UCP(mem_unmap)(context, handle) == UCS_OK);
}

static void await(void* request) {
  REQUIRE(!UCS_PTR_IS_ERR(request));
  if (request == NULL) return;
  for (int turn = 0; UCP(request_check_status)(request) == UCS_INPROGRESS; ++turn)
    UCP(worker_progress)(workers[turn % 2]);
  UCP(request_free)(request);
}

static ucp_ep_h connect_workers(void) {
  const ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
  REQUIRE(UCP(init_version)(1, 13, &features, NULL, &context) == UCS_OK);
  const ucp_worker_params_t plain = {0};
  REQUIRE(UCP(worker_create)(context, &plain, &workers[0]) == UCS_OK);
  workers[1] = workers[0];
  if (getenv("PINDOWN_UCX_SELF") == NULL) REQUIRE(UCP(worker_create)(context, &plain, &workers[1]) == UCS_OK);
  ucp_worker_attr_t peer = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  REQUIRE(UCP(worker_query)(workers[1], &peer) == UCS_OK);
  const ucp_ep_params_t link = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = peer.address};
  ucp_ep_h endpoint = NULL;
  REQUIRE(UCP(ep_create)(workers[0], &link, &endpoint) == UCS_OK);
  return endpoint;
}

/* The path is for BY_NAME. */
int send_messages(const char* path) {
  libucp = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  REQUIRE(libucp != NULL);
  ucp_ep_h endpoint = connect_workers();
  char* from = filled(SIZE);
  char* to = filled(SIZE);
  const ucp_request_param_t usual = {0};
  int wrong = 0;
  for (char message = 2; message < 14; ++message) {
    if (message % 3 == 0) raw_discard(from, SIZE);
    map_once(memset(from, message, SIZE), SIZE);
    void* receiving = UCP(tag_recv_nbx)(workers[1], to, SIZE, 1, UINT64_MAX, &usual);
    await(UCP(tag_send_nbx)(endpoint, from, SIZE, 1, &usual));
    await(receiving);
    wrong += to[0] != message || to[SIZE - 1] != message;
  }
  printf("%d wrong\n", wrong);
  return fflush(stdout);
}

static void print_private_memory(void) {
  FILE* sums = fopen("/proc/self/smaps_rollup", "r");
  char line[128];
  while (fgets(line, sizeof(line), sums) != NULL) {
    if (strstr(line, "Private_Dirty:") == line)
      printf("%ld MiB\n", strtol(strchr(line, ' '), NULL, 10) >> 10);
  }
  fclose(sums);
}

int main(int argc, char** argv) {
  send_messages(NULL);
  if (argc < 2 || strcmp(argv[1], "fork") != 0) return 0;
  map_once(filled(LARGE), LARGE);
  if (fork() == 0) print_private_memory(), _exit(fflush(stdout));
  return wait(NULL) < 0;
}
