// Pins memory as verbs memory regions.
#include "transport/verbs.hpp"

#include <pindown/verbs.h>

#include "base/range.hpp"
#include "base/sized_struct.hpp"
#include "transport/built_in.hpp"

using namespace pindown::detail;

namespace {

int pin_region(void* pd, const pindown_pin_request* request, void** handle, const char** error_text) {
  ibv_mr* mr = nullptr;
  const int status = register_region(static_cast<ibv_pd*>(pd), *request, mr);
  *handle = mr;
  if (status == -EOPNOTSUPP && request->dmabuf_fd >= 0) *error_text = "the device takes no dmabuf";
  if (status == -EOPNOTSUPP && (request->access & IBV_ACCESS_ON_DEMAND) != 0)
    *error_text = "the device may lack on-demand paging";
  if (status != -EAGAIN) return status;
  *error_text = "the cgroup's rdma.max or the device allows no more regions";
  return -ENOSPC;  // so that the cache evicts
}

int pin(void* pd, void* addr, size_t length, uint64_t iova, unsigned access, void** handle) {
  const pindown_pin_request request{sizeof(request), addr, length, iova, access, PINDOWN_MEMORY_HOST, 0, -1};
  const char* unused = nullptr;
  return pin_region(pd, &request, handle, &unused);
}

void unpin(void* /*pd*/, void* handle) { VerbsLibrary::if_loaded()->dereg_mr(static_cast<ibv_mr*>(handle)); }

void keys(void* /*pd*/, void* handle, uint32_t* lkey, uint32_t* rkey) {
  *lkey = static_cast<ibv_mr*>(handle)->lkey;
  *rkey = static_cast<ibv_mr*>(handle)->rkey;
}

}  // namespace

void pindown::detail::complete_if_verbs(pindown_backend& backend) noexcept {
  if (backend.pin == pin || backend.unpin == unpin)
    backend.flags |= PINDOWN_BACKEND_LOCKS_MEMORY | PINDOWN_BACKEND_LONG_TERM_PINS;
  if (backend.pin == pin && backend.pin_region == nullptr) {
    backend.pin_region = pin_region;
    backend.flags |= PINDOWN_BACKEND_TAKES_DMABUF;
    backend.on_demand_modes |= backend.modes & IBV_ACCESS_ON_DEMAND;
  }
  if (backend.unpin == unpin) backend.flags |= PINDOWN_BACKEND_UNPINS_ANYWHERE;
}

// A program that has linked libibverbs statically has loaded none.
const VerbsLibrary& pindown::detail::required_verbs() {
  if (VerbsLibrary::if_loaded() == nullptr && dlopen(VerbsLibrary::kFile, RTLD_LAZY) == nullptr)
    fail(ENOSYS, "cannot load ", dlerror());
  const VerbsLibrary* verbs = VerbsLibrary::if_loaded();
  if (verbs == nullptr) fail(ENOSYS, "the program's libibverbs is older than rdma-core 35");
  return *verbs;
}

int pindown::detail::register_region(ibv_pd* pd, const pindown_pin_request& request, ibv_mr*& mr) noexcept {
  unsigned access = request.access;
  if ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0) access |= IBV_ACCESS_LOCAL_WRITE;
  const VerbsLibrary& verbs = *VerbsLibrary::if_loaded();
  errno = 0;
  mr = request.dmabuf_fd >= 0 ? verbs.reg_dmabuf_mr(pd, request.dmabuf_offset, request.length, request.iova,
                                                    request.dmabuf_fd, static_cast<int>(access))
                              : verbs.reg_mr_iova2(pd, request.addr, request.length, request.iova, access);
  if (mr != nullptr) return 0;
  return errno != 0 ? -errno : -EIO;
}

// ibv_is_fork_initialized cannot tell: on a kernel that copies pinned pages at a fork it says "unneeded",
// while rdma-core 44 goes on hiding pages. So ask for an impossible page to be hidden, which fails only if
// libibverbs tries. After the first registration the answer cannot change.
const char* pindown_verbs_why_not_keep(void* /*context*/) {
  static std::atomic<int> hides_pages = -1;  // with no guard, under which the loader's lock could deadlock
  if (hides_pages < 0) {
    const VerbsLibrary* verbs = VerbsLibrary::if_loaded();
    void* const impossible = reinterpret_cast<void*>(UINTPTR_MAX / 2 + 1);
    hides_pages = verbs != nullptr && verbs->dontfork_range(impossible, page_size()) != 0 ? 1 : 0;
  }
  return hides_pages != 0
             ? "ibv_fork_init is in force (Linux 5.13 and later do not need it, so unset RDMAV_FORK_SAFE "
               "and IBV_FORK_SAFE)"
             : nullptr;
}

int pindown_verbs_backend(ibv_pd* pd, pindown_backend* backend) {
  return c_boundary([&] {
    require(pd, "the protection domain");
    ibv_device_attr device{};
    if (const int error = required_verbs().query_device(pd->context, &device))
      fail_errno(error, "ibv_query_device");
    pindown_backend verbs{};
    verbs.context = pd;
    verbs.pin = pin;
    verbs.unpin = unpin;
    verbs.keys = keys;
    verbs.why_not_keep = pindown_verbs_why_not_keep;
    verbs.max_regions = device.max_mr;
    verbs.modes = IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
    write_sized(verbs, backend, "pindown_backend", offsetof(pindown_backend, keys));
  });
}
