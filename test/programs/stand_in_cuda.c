/* A stand-in for libcuda.so.1, for UCX and for pindown. It models the calls, and no real driver.
 *
 * Device memory is an address that allows no access, with a memfd behind it. Its dmabuf is that memfd opened
 * again, at the position of the range, which stand_in_dmabuf.c knows how to register. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, INVALID_CONTEXT = 201, NOT_FOUND = 500, NOT_SUPPORTED = 801 };
enum { MOST = 64, SPACING = 64 << 20 };
#define CONTEXT ((void*)0x1000)

struct allocation {
  uintptr_t address;
  size_t size; /* 0 if the record is free */
  uint64_t id;
  int file;
  char* bytes;
  int managed;
  int pooled;
  int synchronous;
  int is_chunk;
};
static struct allocation allocations[MOST];
static __thread int contexts_pushed;
static unsigned context_flags;
static uintptr_t addresses;
static uint64_t last_id;
static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static struct allocation* find(uintptr_t address) {
  for (int i = 0; i < MOST; ++i) {
    if (address - allocations[i].address < allocations[i].size) return &allocations[i];
  }
  return NULL;
}

static void* for_the_cpu(uintptr_t address) {
  const struct allocation* found = find(address);
  return found != NULL ? found->bytes + (address - found->address) : (void*)address;
}

static uintptr_t reserve(size_t size) {
  return (uintptr_t)mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

/* With no address, the lowest free one is used again, as a driver does. */
static struct allocation* allocate(uintptr_t address, size_t size) {
  pthread_mutex_lock(&mutex);
  if (addresses == 0) addresses = reserve((size_t)MOST * SPACING);
  struct allocation* made = allocations;
  while (made < allocations + MOST && made->size != 0) ++made;
  if (made == allocations + MOST || size > SPACING) abort();
  if (address == 0) address = addresses + (made - allocations) * (size_t)SPACING;
  const int file = memfd_create("device", MFD_CLOEXEC);
  if (ftruncate(file, (off_t)(size + 0xffff) & ~0xffff) != 0) abort();
  if (last_id == 0 || getenv("STAND_IN_REUSES_IDS") == NULL) ++last_id;
  *made = (struct allocation){
      address, size, last_id, file, mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0),
      0,       0,    0,       0};
  pthread_mutex_unlock(&mutex);
  return made;
}

/* A free that no hook in the driver sees, as when a context is destroyed. */
int stand_in_free(uintptr_t address) {
  pthread_mutex_lock(&mutex);
  struct allocation* found = find(address);
  if (found != NULL) {
    munmap(found->bytes, found->size);
    close(found->file);
    found->size = 0;
  }
  pthread_mutex_unlock(&mutex);
  return found != NULL ? SUCCESS : INVALID_VALUE;
}

/* UCX patches the next few, and must understand their first instructions, so this file is not optimised. */

int cuMemAlloc_v2(uintptr_t* address, size_t size) {
  *address = allocate(0, size)->address;
  return SUCCESS;
}
int cuMemAllocManaged(uintptr_t* address, size_t size) {
  struct allocation* made = allocate(0, size);
  made->managed = 1;
  *address = made->address;
  return SUCCESS;
}
int cuMemAllocAsync(uintptr_t* address, size_t size) {
  struct allocation* made = allocate(0, size);
  made->pooled = 1;
  *address = made->address;
  return SUCCESS;
}
int cuMemFree_v2(uintptr_t address) {
  const int result = stand_in_free(address);
  return result;
}
int cuMemFreeAsync(uintptr_t address) {
  const int result = stand_in_free(address);
  return result;
}
int cuMemAddressReserve(uintptr_t* address, size_t size) {
  *address = reserve(size);
  return SUCCESS;
}
int cuMemMap(uintptr_t address, size_t size) {
  struct allocation* made = allocate(address, size);
  made->is_chunk = 1;
  if (getenv("STAND_IN_IDS_GO_BY_ADDRESS") != NULL) made->id = address;
  return SUCCESS;
}
int cuMemUnmap(uintptr_t address) {
  const int result = stand_in_free(address);
  return result;
}

int cuCtxPushCurrent_v2(void) { return ++contexts_pushed, SUCCESS; }
int cuCtxPopCurrent_v2(void) { return --contexts_pushed, SUCCESS; }
int cuCtxGetFlags(unsigned* flags) { return *flags = context_flags, SUCCESS; }
int cuCtxSetFlags(unsigned flags) { return context_flags = flags, SUCCESS; }
int cuMemGetAllocationGranularity(size_t* size, const int* properties) {
  return *size = 2 << 20, properties[1] == 0 ? SUCCESS : NOT_SUPPORTED; /* no handle can be shared */
}

int cuMemGetAddressRange_v2(uintptr_t* address, size_t* size, uintptr_t within) {
  pthread_mutex_lock(&mutex);
  const struct allocation* found = find(within);
  if (found != NULL && address != NULL) *address = found->address;
  if (found != NULL && size != NULL) *size = found->size;
  pthread_mutex_unlock(&mutex);
  return found != NULL ? SUCCESS : NOT_FOUND;
}

long stand_in_queries;

int cuPointerGetAttribute(void* value, int attribute, uintptr_t address) {
  enum {
    CONTEXT_OF = 1,
    TYPE = 2,
    BUFFER_ID = 7,
    IS_MANAGED = 8,
    SYNC_MEMOPS = 6,
    IS_IPC_CAPABLE = 10,
    START = 11,
    SIZE = 12,
    HANDLE_TYPES = 14,
    POOL = 17
  };
  enum { DEVICE = 2 };
  pthread_mutex_lock(&mutex);
  const struct allocation none = {0};
  const struct allocation found = find(address) != NULL ? *find(address) : none;
  pthread_mutex_unlock(&mutex);
  const int exists = found.size != 0;
  switch (attribute) {
    case CONTEXT_OF:
      *(void**)value = exists && !found.is_chunk ? CONTEXT : NULL;
      break;
    case POOL:
      *(void**)value = found.pooled ? CONTEXT : NULL;
      break;
    case BUFFER_ID:
      *(uint64_t*)value = found.id;
      break;
    case START:
      *(uintptr_t*)value = found.address;
      break;
    case SIZE:
      *(size_t*)value = found.size;
      break;
    case HANDLE_TYPES:
      *(uint64_t*)value = 0;
      break;
    case TYPE:
      *(int*)value = exists ? DEVICE : 0;
      break;
    case IS_MANAGED:
      *(int*)value = found.managed;
      break;
    case SYNC_MEMOPS:
      *(int*)value = found.synchronous;
      break;
    default:
      *(int*)value = attribute == IS_IPC_CAPABLE;
  }
  return exists ? SUCCESS : INVALID_VALUE;
}

int cuPointerGetAttributes(unsigned count, const int* attributes, void** values, uintptr_t address) {
  __atomic_add_fetch(&stand_in_queries, 1, __ATOMIC_RELAXED);
  for (unsigned i = 0; i < count; ++i) cuPointerGetAttribute(values[i], attributes[i], address);
  return SUCCESS;
}

int cuPointerSetAttribute(const int* value, int attribute, uintptr_t address) {
  pthread_mutex_lock(&mutex);
  struct allocation* found = find(address);
  if (found != NULL && found->is_chunk) found = NULL;
  if (found != NULL && attribute == 6) found->synchronous = *value;
  pthread_mutex_unlock(&mutex);
  return found != NULL ? SUCCESS : INVALID_VALUE;
}

/* A real driver exports a range of several chunks too, which one memfd cannot stand for. */
int cuMemGetHandleForAddressRange(int* dmabuf, uintptr_t address, size_t size) {
  const struct allocation* found = find(address);
  if (getenv("STAND_IN_HAS_NO_DMABUF") != NULL) return NOT_SUPPORTED;
  if (found == NULL || (address | size) % getpagesize() != 0 ||
      address + size > found->address + found->size + 0xffff)
    return INVALID_VALUE;
  if (found->is_chunk && contexts_pushed == 0) return INVALID_CONTEXT;
  char path[40];
  snprintf(path, sizeof(path), "/proc/self/fd/%d", found->file);
  *dmabuf = open(path, O_RDWR | O_CLOEXEC);
  lseek(*dmabuf, (off_t)(address - found->address), SEEK_SET);
  return SUCCESS;
}

int cuMemcpyAsync(uintptr_t to, uintptr_t from, size_t size) {
  memcpy(for_the_cpu(to), for_the_cpu(from), size);
  return SUCCESS;
}
int cuMemcpyHtoD_v2(uintptr_t to, uintptr_t from, size_t size) { return cuMemcpyAsync(to, from, size); }
int cuMemcpyDtoH_v2(uintptr_t to, uintptr_t from, size_t size) { return cuMemcpyAsync(to, from, size); }

#define GIVES(name, type, value) \
  int name(__typeof__(type)* result) { return *result = (value), SUCCESS; }
GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDeviceGet, int, 0)
GIVES(cuCtxGetDevice, int, 0)
GIVES(cuCtxGetCurrent, void*, CONTEXT)
GIVES(cuDevicePrimaryCtxRetain, void*, CONTEXT)
GIVES(cuDeviceGetDefaultMemPool, void*, CONTEXT)
GIVES(cuStreamCreate, void*, CONTEXT)
GIVES(cuEventCreate, void*, CONTEXT)
GIVES(cuDeviceTotalMem_v2, size_t, (size_t)16 << 30)
GIVES(cuDeviceGetUuid_v2, uint64_t, 1)

int cuDeviceGetAttribute(int* value, int attribute) {
  enum { PCI_BUS_ID = 33, HAS_DMABUF = 124 };
  return *value = attribute == PCI_BUS_ID || attribute == HAS_DMABUF, SUCCESS;
}
int cuCtxGetId(const void* context, uint64_t* id) { return *id = context != NULL, SUCCESS; }
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  return *flags = device, *active = 1, SUCCESS;
}
int cuDeviceGetName(char* name, int size) { return snprintf(name, size, "stand-in") < 0; }
int cuGetErrorString(int error, const char** text) {
  return *text = error != 0 ? "an error" : "no error", SUCCESS;
}
const char* nvmlErrorString(void) { return "an error"; }

/* UCX needs the rest only to be there. */
int stand_in_success(void) { return SUCCESS; }
int stand_in_refusal(void) { return NOT_SUPPORTED; }
__attribute__((alias("stand_in_success"))) int cuInit(void), cuCtxSetCurrent(void),
    cuDevicePrimaryCtxRelease_v2(void), cuEventDestroy_v2(void), cuEventQuery(void), cuEventRecord(void),
    cuStreamDestroy_v2(void), cuStreamSynchronize(void), cuMemHostRegister_v2(void),
    cuMemHostUnregister(void), cuMemCreate(void), cuMemRelease(void), cuMemSetAccess(void),
    cuMemAddressFree(void), cuMemPoolTrimTo(void);
__attribute__((alias("stand_in_refusal"))) int cuMemRetainAllocationHandle(void), cuIpcCloseMemHandle(void),
    cuIpcGetMemHandle(void), cuIpcOpenMemHandle_v2(void), cuMemExportToShareableHandle(void),
    cuMemGetAllocationPropertiesFromHandle(void), cuMemImportFromShareableHandle(void),
    cuMemPoolDestroy(void), cuMemPoolExportPointer(void), cuMemPoolExportToShareableHandle(void),
    cuMemPoolImportFromShareableHandle(void), cuMemPoolImportPointer(void), cuMemPoolSetAccess(void),
    cuMemRangeGetAttribute(void), cuMemcpyDtoDAsync_v2(void), cuStreamAddCallback(void);

int cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags, int* missing) {
  (void)version, (void)flags;
  *function = strcmp(name, "cuMemGetHandleForAddressRange") == 0 ? (void*)cuMemGetHandleForAddressRange
              : strcmp(name, "cuCtxSetFlags") == 0               ? (void*)cuCtxSetFlags
                                                                 : NULL;
  if (missing != NULL) *missing = *function == NULL;
  return *function != NULL ? SUCCESS : NOT_FOUND;
}
