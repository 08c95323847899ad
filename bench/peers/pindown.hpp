// pindown, through its C functions. They are inline, unless the program is built with PINDOWN_NO_INLINE.
#pragma once

#include "support.hpp"

namespace bench {

class Peer {
 public:
  static constexpr size_t kMostRegions = 1'000'000;

  // Small enough to live in a register, as a caller's own pointer to its cache would.
  struct Ref {
    pindown_cache* cache;
    [[gnu::always_inline]] pindown_region* acquire(void* address, size_t length) const {
      pindown_region* region;
      require(pindown_acquire(cache, address, length, PINDOWN_ACCESS_LOCAL_WRITE, &region) == 0, "acquire");
      return region;
    }
    [[gnu::always_inline]] void release(pindown_region* region) const { pindown_release(cache, region); }
  };
  [[gnu::always_inline]] static void* handle(const pindown_region* region) {
    return pindown_region_handle(region);
  }

  Peer(const pindown_backend& backend, Limits limits) {
    const pindown_options options{sizeof(options), 0, 0, limits.bytes, limits.regions, 0, 0, 0};
    require(pindown_cache_create(&backend, &options, &cache_) == 0, "create");
  }
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() { pindown_cache_destroy(cache_); }

  [[nodiscard]] Ref ref() const { return {cache_}; }

 private:
  pindown_cache* cache_ = nullptr;
};

}  // namespace bench
