// UCX's own cache as a subject for trials, in a library that `pindown check` loads.
#include <ucp/api/ucp.h>

#include "plugin/entries.h"
#include "tool/check/trial.hpp"
#include "tool/check/ucx_cache.hpp"

namespace pindown::check {
namespace {

class UcxSubject final : public Subject {
 public:
  explicit UcxSubject(const pindown_backend& backend) : cache_(backend, UINT64_MAX, UINT64_MAX) {}
  void with_handle(char* address, size_t length, const std::function<void(void*)>& use) override {
    UcxCache::Region* region = cache_.ref().acquire(address, length);
    use(region->handle);
    cache_.ref().release(region);
  }

 private:
  UcxCache cache_;
};

}  // namespace

extern "C" PINDOWN_EXPORT Subject* pindown_make_ucx_subject(const pindown_backend& backend) {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  ucp_get_version(&major, &minor, &release);
  if (major != UCP_API_MAJOR || minor != UCP_API_MINOR) {
    throw Unsupported("the UCX on the library path is not the one that pindown was built with");
  }
  return new UcxSubject(backend);
}

}  // namespace pindown::check
