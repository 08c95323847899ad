// The library that `pindown run --verbs` preloads. It gives every caller of verbs a cache.
#include <dlfcn.h>

#include <utility>

#include "base/verbs_library.hpp"
#include "plugin/job/job.hpp"
#include "plugin/job/verbs_cache.hpp"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace {

using namespace pindown;
namespace cache = job::verbs_cache;

// The library may have been loaded for its caller alone, where RTLD_NEXT does not reach.
#define REAL(name)                                                                   \
  [] {                                                                               \
    static auto* const function = reinterpret_cast<decltype(&(name))>(               \
        dlsym(dlopen(detail::VerbsLibrary::kFile, RTLD_LAZY | RTLD_NOLOAD), #name)); \
    return function;                                                                 \
  }()

// The cache's own calls of verbs come here too, and go straight on.
template <typename Ours, typename Real, typename... Arguments>
auto through_cache(Ours ours, Real real, Arguments... arguments) {
  if (job::PinningForACache::now() || detail::VerbsLibrary::if_loaded() == nullptr) return real(arguments...);
  const job::PinningForACache pinning;
  return ours(arguments...);
}

}  // namespace

extern "C" {

PINDOWN_EXPORT ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                                        unsigned access) {
  static const bool noted = (job::note_way("verbs", "beneath"), true);
  std::ignore = noted;
  return through_cache(cache::register_at, REAL(ibv_reg_mr_iova2), pd, addr, length, iova, access);
}

PINDOWN_EXPORT ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, size_t length, uint64_t iova, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

PINDOWN_EXPORT ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<uintptr_t>(addr), access);
}

PINDOWN_EXPORT int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, size_t length, int access) {
  if (!cache::is_ours(mr)) return REAL(ibv_rereg_mr)(mr, flags, pd, addr, length, access);
  return through_cache(cache::register_again, REAL(ibv_rereg_mr), mr, flags, pd, addr, length, access);
}

PINDOWN_EXPORT int ibv_dereg_mr(ibv_mr* mr) {
  return through_cache(cache::deregister, REAL(ibv_dereg_mr), mr);
}

PINDOWN_EXPORT int ibv_dealloc_pd(ibv_pd* pd) {
  return through_cache(cache::free_domain, REAL(ibv_dealloc_pd), pd);
}

PINDOWN_EXPORT int ibv_close_device(ibv_context* context) {
  cache::end_caches_of(context);
  return REAL(ibv_close_device)(context);
}

}  // extern "C"
