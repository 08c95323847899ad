// A model of a card: io_uring's real pins, and a wait for the fixed cost that a card has beside them. That is
// about 21 µs for a registration and its release (libfabric, pull request 12836).
#pragma once

#include <atomic>
#include <chrono>
#include <pindown/pindown.hpp>

namespace bench {

class Card {
 public:
  int pin(void* address, size_t length, void** handle) {
    ++pins;
    bytes += length;
    wait(std::chrono::microseconds(12));
    return real_.pin(real_.context, address, length, reinterpret_cast<uintptr_t>(address),
                     PINDOWN_ACCESS_LOCAL_WRITE, handle);
  }
  void unpin(void* handle) const {
    wait(std::chrono::microseconds(9));
    real_.unpin(real_.context, handle);
  }

  std::atomic<uint64_t> pins = 0;
  std::atomic<uint64_t> bytes = 0;

 private:
  static void wait(std::chrono::microseconds time) {
    for (const auto end = std::chrono::steady_clock::now() + time; std::chrono::steady_clock::now() < end;) {
    }
  }

  pindown::Uring uring_;
  const pindown_backend real_ = uring_.backend();
};

}  // namespace bench
