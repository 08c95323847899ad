// No cache, and no hook: each use pins and unpins.
#pragma once

#include "support.hpp"

namespace bench {

class Peer {
 public:
  static constexpr size_t kMostRegions = 1'000;

  struct Ref {
    const pindown_backend* backend;
    void* acquire(void* address, size_t length) const {
      void* handle = nullptr;
      const auto iova = reinterpret_cast<uintptr_t>(address);
      require(backend->pin(backend->context, address, length, iova, PINDOWN_ACCESS_LOCAL_WRITE, &handle) == 0,
              "pin");
      return handle;
    }
    void release(void* handle) const { backend->unpin(backend->context, handle); }
  };
  static void* handle(void* held) { return held; }

  Peer(const pindown_backend& backend, Limits /*limits*/) : backend_(backend) {}

  [[nodiscard]] Ref ref() const { return {&backend_}; }

 private:
  pindown_backend backend_;
};

}  // namespace bench
