// The C API's opaque types are the library's own objects.
#pragma once

#include "base/error.hpp"
#include "rcache/cache.hpp"

namespace pindown::detail {

inline Cache* unwrap(pindown_cache* cache) { return reinterpret_cast<Cache*>(cache); }
inline Region* unwrap(pindown_region* region) { return reinterpret_cast<Region*>(region); }
inline const Region* unwrap(const pindown_region* region) { return reinterpret_cast<const Region*>(region); }
inline pindown_region* wrap(Region* region) { return reinterpret_cast<pindown_region*>(region); }

inline Cache& checked(pindown_cache* cache) {
  require(cache, "the cache");
  return *unwrap(cache);
}

}  // namespace pindown::detail
