// UCX's ucs_rcache.
#pragma once

#include "support.hpp"
#include "tool/check/ucx_cache.hpp"

namespace bench {

class Peer : public pindown::check::UcxCache {
 public:
  static constexpr size_t kMostRegions = 1'000'000;

  Peer(const pindown_backend& backend, Limits limits) : UcxCache(backend, limits.bytes, limits.regions) {}
  static void* handle(const Region* region) { return region->handle; }
};

}  // namespace bench
