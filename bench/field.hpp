// The standard regions, in the cache of the peer that this program is built for.
#pragma once

#include "support.hpp"

#include PEER_HEADER

namespace bench {

[[gnu::always_inline]] inline void use(Peer::Ref peer, void* address, size_t length) {
  auto* held = peer.acquire(address, length);
  benchmark::DoNotOptimize(Peer::handle(held));
  peer.release(held);
}

struct Field {
  explicit Field(size_t regions, Limits limits = {})
      : count(regions), memory(regions * kStride), peer(free_backend(), limits) {
    require(memory.mapped(), "mmap");
  }
  void fill() const {
    for (size_t i = 0; i < count; ++i) use(peer.ref(), memory.data() + i * kStride, kRegion);
  }

  const size_t count;
  const Memory memory;
  const Peer peer;
};

// Region counts from the list, as far as this peer can go in reasonable time.
template <size_t... counts>
void regions_up_to_limit(benchmark::internal::Benchmark* family) {
  for (const size_t count : {counts...}) {
    if (count <= Peer::kMostRegions) family->Arg(static_cast<int64_t>(count));
  }
}

}  // namespace bench
