#include "plugin/job/verbs_cache.hpp"

#include <pindown/verbs.h>
#include <pthread.h>

#include <map>
#include <memory>
#include <mutex>

#include "base/verbs_library.hpp"
#include "plugin/preload.h"

namespace pindown::job::verbs_cache {
namespace {

// What the caller gets: the region's keys, with the address and length that it asked for.
struct Held : ibv_mr {
  static constexpr uint32_t kMark =
      UINT32_MAX - 7;  // in place of the kernel's handle, which is a small number
  pindown_cache* cache;
  pindown_region* region;
  unsigned access;
};

const detail::VerbsLibrary& verbs() noexcept { return *detail::VerbsLibrary::if_loaded(); }

// A key must give a peer no right that was not asked for, so each set of remote rights has its own cache.
constexpr unsigned kRemoteChanges = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned kRemoteRights = kRemoteChanges | IBV_ACCESS_REMOTE_READ;

SiteLimits site_limits;
std::mutex caches_mutex;
auto& caches = *new std::map<std::pair<ibv_pd*, unsigned>, pindown_cache*>;  // null if it could not be made

pindown_cache* cache_of(ibv_pd* pd, unsigned access) noexcept try {
  const std::lock_guard locked(caches_mutex);
  const auto [found, is_new] = caches.try_emplace({pd, access & kRemoteRights});
  pindown_backend backend{};
  backend.struct_size = sizeof(backend);
  if (is_new && pindown_verbs_backend(pd, &backend) == 0)
    found->second = job::create_cache(backend, {}, site_limits);
  return found->second;
} catch (const std::bad_alloc&) {
  return nullptr;
}

void end_caches_if(auto is_wanted) noexcept {
  const std::lock_guard locked(caches_mutex);
  std::erase_if(caches, [&](const auto& one) {
    if (one.second == nullptr || !is_wanted(one.first.first, one.second)) return false;
    pindown_cache_destroy(one.second);
    return true;
  });
}

bool acquire(Held& held, ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access) noexcept {
  if ((access & kRemoteChanges) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) return false;
  pindown_cache* const cache = cache_of(pd, access);
  pindown_region* region = nullptr;
  if (pindown_acquire_iova(cache, address, length, iova, access, &region) != 0) return false;
  if (pindown_region_kept(region) == 0) watch_costs();
  held = {*static_cast<ibv_mr*>(pindown_region_handle(region)), cache, region, access};
  held.addr = address;
  held.length = length;
  held.handle = Held::kMark;
  return true;
}

ibv_mr* register_in_place(ibv_pd* pd, void* address, size_t length, unsigned access) noexcept {
  return register_at(pd, address, length, reinterpret_cast<uintptr_t>(address), access);
}

const int fork_handler = pthread_atfork(nullptr, nullptr, [] { new (&caches_mutex) std::mutex; });

}  // namespace

// What the cache cannot serve goes to verbs as it came, so that errors are verbs' own. A driver that binds a
// window reads its own part of the structure.
ibv_mr* register_at(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access) noexcept {
  std::unique_ptr<Held> held((access & IBV_ACCESS_MW_BIND) == 0 ? new (std::nothrow) Held{} : nullptr);
  if (held && acquire(*held, pd, address, length, iova, access)) return held.release();
  return verbs().reg_mr_iova2(pd, address, length, iova, access);
}

bool is_ours(const ibv_mr* mr) noexcept { return mr->handle == Held::kMark; }

int register_again(ibv_mr* mr, int flags, ibv_pd* pd, void* address, size_t length,
                   unsigned access) noexcept {
  Held& held = *static_cast<Held*>(mr);
  const Held old = held;
  uint64_t iova = reinterpret_cast<uintptr_t>(address);
  if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) == 0) {
    address = old.addr;
    length = old.length;
    iova = pindown_region_iova(old.region) +
           (static_cast<char*>(address) - static_cast<char*>(pindown_region_addr(old.region)));
  }
  if ((flags & IBV_REREG_MR_CHANGE_PD) == 0) pd = old.pd;
  if ((flags & IBV_REREG_MR_CHANGE_ACCESS) == 0) access = old.access;
  if ((flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) != 0 || !acquire(held, pd, address, length, iova, access)) {
    errno = EINVAL;
    return IBV_REREG_MR_ERR_INPUT;  // which says that the old registration stands
  }
  pindown_release(old.cache, old.region);
  return 0;
}

int deregister(ibv_mr* mr) noexcept {
  if (!is_ours(mr)) return verbs().dereg_mr(mr);
  const std::unique_ptr<Held> held(static_cast<Held*>(mr));
  pindown_release(held->cache, held->region);
  return 0;
}

// If the program still has a registration there, verbs refuses, and the cache must last.
int free_domain(ibv_pd* pd) noexcept {
  end_caches_if([&](const ibv_pd* domain, pindown_cache* cache) {
    pindown_stats stats{};
    stats.struct_size = sizeof(stats);
    return domain == pd && pindown_flush_all(cache) == 0 && pindown_cache_stats(cache, &stats) == 0 &&
           stats.regions == 0;
  });
  return verbs().dealloc_pd(pd);
}

void end_caches_of(const ibv_context* device) noexcept {
  end_caches_if([&](const ibv_pd* domain, pindown_cache*) { return domain->context == device; });
}

// Deregistration is redirected first, so that a partial failure is safe.
bool put_beneath(const void* address_in_library, SiteLimits limits) noexcept {
  if (detail::VerbsLibrary::if_loaded() == nullptr) return false;
  site_limits = limits;
  const auto redirect = [&](const char* name, auto* ours) {
    return pindown_redirect_import(address_in_library, name, reinterpret_cast<void*>(ours));
  };
  if (!redirect("ibv_dereg_mr", deregister) || !redirect("ibv_dealloc_pd", free_domain)) return false;
  const bool in_place = redirect("ibv_reg_mr", register_in_place);
  return redirect("ibv_reg_mr_iova2", register_at) || in_place;
}

}  // namespace pindown::job::verbs_cache
