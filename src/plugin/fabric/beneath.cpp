#include "plugin/fabric/beneath.hpp"

#include <pindown/verbs.h>
#include <pthread.h>

#include <map>
#include <memory>
#include <mutex>

#include "base/verbs_library.hpp"
#include "plugin/job/imports.hpp"
#include "plugin/job/job.hpp"

namespace pindown::fabric {
namespace {

// What the provider gets: the region's keys, with the address and length that it asked for.
struct Held : ibv_mr {
  static constexpr uint32_t kMark =
      UINT32_MAX - 7;  // in place of the kernel's handle, which is a small number
  pindown_cache* cache;
  pindown_region* region;
};

const detail::VerbsLibrary& verbs() noexcept { return *detail::VerbsLibrary::if_loaded(); }

std::mutex caches_mutex;
auto& caches = *new std::map<ibv_pd*, pindown_cache*>;  // null for a domain whose cache could not be made

pindown_cache* cache_of(ibv_pd* pd) noexcept try {
  const std::lock_guard locked(caches_mutex);
  const auto [found, is_new] = caches.try_emplace(pd);
  pindown_backend backend{};
  backend.struct_size = sizeof(backend);
  if (is_new && pindown_verbs_backend(pd, &backend) == 0) {
    backend.why_not_keep_region = [](void*, const pindown_pin_request*, void*) -> const char* {
      return job::watch_costs(), nullptr;
    };
    found->second = job::create_cache(backend);
  }
  return found->second;
} catch (const std::bad_alloc&) {
  return nullptr;
}

// What the cache cannot serve goes to verbs as it came, so that errors are verbs' own.
ibv_mr* register_at(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access) noexcept {
  std::unique_ptr<Held> held(new (std::nothrow) Held{});
  if (held) held->cache = cache_of(pd);
  if (!held || pindown_acquire_iova(held->cache, address, length, iova, access, &held->region) != 0)
    return verbs().reg_mr_iova2(pd, address, length, iova, access);
  static_cast<ibv_mr&>(*held) = *static_cast<ibv_mr*>(pindown_region_handle(held->region));
  held->addr = address;
  held->length = length;
  held->handle = Held::kMark;
  return held.release();
}

ibv_mr* register_in_place(ibv_pd* pd, void* address, size_t length, unsigned access) noexcept {
  return register_at(pd, address, length, reinterpret_cast<uintptr_t>(address), access);
}

int deregister(ibv_mr* mr) noexcept {
  if (mr->handle != Held::kMark) return verbs().dereg_mr(mr);
  const std::unique_ptr<Held> held(static_cast<Held*>(mr));
  pindown_release(held->cache, held->region);
  return 0;
}

int free_domain(ibv_pd* pd) noexcept {
  std::unique_lock locked(caches_mutex);
  const auto ended = caches.extract(pd);
  locked.unlock();
  if (ended) job::destroy_cache(ended.mapped());
  return verbs().dealloc_pd(pd);
}

const int fork_handler = pthread_atfork(nullptr, nullptr, [] { new (&caches_mutex) std::mutex; });

}  // namespace

// The first two are harmless alone.
bool cache_beneath(const void* provider) noexcept {
  if (detail::VerbsLibrary::if_loaded() == nullptr) return false;
  const auto redirect = [&](const char* name, auto* ours) {
    return job::redirect_import(provider, name, reinterpret_cast<void*>(ours));
  };
  if (!redirect("ibv_dereg_mr", deregister) || !redirect("ibv_dealloc_pd", free_domain)) return false;
  const bool in_place = redirect("ibv_reg_mr", register_in_place);
  return redirect("ibv_reg_mr_iova2", register_at) || in_place;
}

}  // namespace pindown::fabric
