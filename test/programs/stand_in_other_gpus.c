/* Stand-ins for the HSA runtime and for Level Zero, over the memory of stand_in_cuda.c. Like that, they model
 * the calls and no real driver. */
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

int cuPointerGetAttribute(void* value, int attribute, uintptr_t address);
int cuMemGetAddressRange_v2(uintptr_t* address, size_t* size, uintptr_t within);
int cuMemGetHandleForAddressRange(int* dmabuf, uintptr_t address, size_t size);
enum { ITS_CONTEXT = 1, BUFFER_ID = 7, IS_MANAGED = 8, POOL = 17 };

static int has(int attribute, uintptr_t address) {
  void* value = NULL;
  return cuPointerGetAttribute(&value, attribute, address) == 0 && value != NULL;
}

struct pointer_info {
  uint32_t size, type;
  uintptr_t base, host_base;
  size_t bytes;
  void* user_data;
  uint64_t owner;
};

/* An agent's handle is its type: 0 for the host, which owns managed memory, and 1 for a GPU. */
int hsa_amd_pointer_info(uintptr_t address, struct pointer_info* info) {
  info->type = cuMemGetAddressRange_v2(&info->base, &info->bytes, address) == 0;
  if (info->type != 0 && !has(ITS_CONTEXT, address)) { /* a chunk, whose base is not told */
    info->type = 6;
    info->base = address;
  }
  info->owner = !has(IS_MANAGED, address);
  return info->size < sizeof(*info);
}
int hsa_agent_get_info(uint64_t agent, int attribute, uint32_t* value) {
  return *value = (uint32_t)agent, attribute != 17;
}
int hsa_amd_portable_export_dmabuf(uintptr_t address, size_t size, int* dmabuf, uint64_t* offset) {
  *offset = address % getpagesize();
  return cuMemGetHandleForAddressRange(dmabuf, address - *offset,
                                       (*offset + size + getpagesize() - 1) & -getpagesize());
}

struct export_request {
  uint32_t type;
  void* next;
  uint32_t flags;
  int dmabuf;
};
struct properties {
  uint32_t type;
  struct export_request* next;
  uint32_t memory_type;
  uint64_t id, page_size;
};

int zeDriverGet(uint32_t* count, void** drivers) { return *count = 1, *drivers = count, 0; }
int zeContextCreate(void* driver, const uint32_t* type, void** context) {
  return *context = driver, *type != 0xd;
}
int zeMemGetAddressRange(const void* context, uintptr_t address, uintptr_t* base, size_t* size) {
  enum { PIECE = 64 << 10 }; /* a pool is cut into allocations, which share its id and its dmabuf */
  if (context == NULL || cuMemGetAddressRange_v2(base, size, address) != 0) return 1;
  if (has(POOL, address)) *base += (address - *base) / PIECE * PIECE, *size = PIECE;
  return 0;
}
/* An exported descriptor stays the driver's, which fails if the caller has closed it. */
int zeMemGetAllocProperties(const void* context, uintptr_t address, struct properties* found) {
  static int exported = -1;
  if (context == NULL || found->type != 0x17) return 1;
  if (cuPointerGetAttribute(&found->id, BUFFER_ID, address) != 0) return found->memory_type = 0, 0;
  found->memory_type = has(IS_MANAGED, address) ? 3 : 2;
  if (found->next == NULL) return 0;
  if (found->next->type != 0x1a || (exported >= 0 && close(exported) != 0)) return 1;
  exported = -1;
  cuMemGetAddressRange_v2(&address, NULL, address);
  const int result = cuMemGetHandleForAddressRange(&exported, address, getpagesize());
  return found->next->dmabuf = exported, result;
}
