// The C API's opaque types are the library's own objects.
#pragma once

#include "base/error.hpp"
#include "rcache/cache.hpp"

namespace pindown::detail {

inline Cache* unwrap(pindown_cache* cache) {
  return static_cast<Cache*>(reinterpret_cast<pindown_inline_cache*>(cache));
}
inline LookupEntry* unwrap(pindown_region* region) { return static_cast<LookupEntry*>(region); }
inline const LookupEntry* unwrap(const pindown_region* region) {
  return static_cast<const LookupEntry*>(region);
}

inline Cache& checked(pindown_cache* cache) {
  require(cache, "the cache");
  return *unwrap(cache);
}

}  // namespace pindown::detail
