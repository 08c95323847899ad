// UCX's caches whose callbacks we have wrapped, in every copy of UCX.
#pragma once

#include <atomic>

#include "plugin/ucx/layout.hpp"

namespace pindown::ucx {

class Guard;

struct GuardedCache {
  std::atomic<uintptr_t> address;  // 0 while the record is free
  std::atomic<size_t> size;        // 0 unless it is guarded; its table lies within it
  Guard* guard;
  CacheOps real;
  CacheOps ours;
  GuardedCache* next;
};

// A record is never freed, so a search needs no lock.
class GuardedCaches {
 public:
  template <typename Test>
  [[nodiscard, gnu::always_inline]] GuardedCache* find(Test is_it) const noexcept {
    GuardedCache* cache = first_.load(std::memory_order_acquire);
    while (cache != nullptr && !is_it(*cache)) cache = cache->next;
    return cache;
  }

  // The guarded one in which the address lies.
  [[nodiscard, gnu::always_inline]] GuardedCache* owner_of(const void* part) const noexcept {
    return find([part](const GuardedCache& cache) {
      return reinterpret_cast<uintptr_t>(part) - cache.address.load(std::memory_order_relaxed) <
             cache.size.load(std::memory_order_relaxed);
    });
  }

  // One thread at a time may call it. Null if there is no memory.
  GuardedCache* free_record() noexcept {
    GuardedCache* record = find([](const GuardedCache& cache) { return cache.address == 0; });
    if (record != nullptr) return record;
    record = new (std::nothrow) GuardedCache{0, 0, nullptr, {}, {}, first_};
    if (record != nullptr) first_ = record;
    return record;
  }

 private:
  std::atomic<GuardedCache*> first_ = nullptr;
};

}  // namespace pindown::ucx
