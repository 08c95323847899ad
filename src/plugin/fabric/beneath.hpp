// A cache beneath a loadable verbs provider, such as Intel MPI's.
//
// Such a provider has a private copy of libfabric's cache, which no import reaches. So that copy is turned
// off, and the provider's own calls of verbs come to our cache. No other caller's do, since a remote key that
// outlives ibv_dereg_mr is something only a cache's users expect.
#pragma once

namespace pindown::fabric {

// For the provider that has this address. False if its calls cannot be had, and nothing has then changed.
bool cache_beneath(const void* provider) noexcept;

}  // namespace pindown::fabric
