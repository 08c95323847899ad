// What the benchmarks share. A Peer is a cache with acquire, handle and release, over a pindown_backend.
#pragma once

#include <benchmark/benchmark.h>
#include <pindown/pindown.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "instructions.hpp"

namespace bench {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

// A benchmark that went on would report the speed of failing.
inline void require(bool fact, const char* what) {
  if (fact) [[likely]]
    return;
  std::fprintf(stderr, "%s failed (%s)\n", what, pindown_last_error());
  std::abort();
}

struct Limits {
  uint64_t bytes = UINT64_MAX;
  uint64_t regions = UINT64_MAX;
};

// glibc's locks are cheaper until a process has had a second thread, as every MPI rank has.
inline const bool kHadThread = (std::thread([] {}).join(), true);

inline pindown_backend free_backend() {
  pindown_backend backend{};
  backend.struct_size = sizeof(backend);
  backend.pin = [](void*, void* addr, size_t, uint64_t, unsigned, void** handle) {
    *handle = addr;
    return 0;
  };
  backend.unpin = [](void*, void*) {};
  backend.flags = PINDOWN_BACKEND_LONG_TERM_PINS;
  return backend;
}

class Memory {
 public:
  explicit Memory(size_t size, int flags = MAP_NORESERVE)
      : data_(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0)),
        size_(size) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() {
    if (mapped()) munmap(data_, size_);
  }

  [[nodiscard]] bool mapped() const { return data_ != MAP_FAILED; }
  [[nodiscard]] char* data() const { return static_cast<char*>(data_); }
  [[nodiscard]] size_t size() const { return size_; }
  void touch() const {
    for (size_t offset = 0; offset < size_; offset += 4 * kKiB) data()[offset] = 1;
    benchmark::ClobberMemory();
  }

 private:
  void* data_;
  size_t size_;
};

// Cheap enough to leave inside a loop of a few nanoseconds.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}
  uint64_t next() { return state_ = state_ * 6364136223846793005U + 1442695040888963407U; }

 private:
  uint64_t state_;
};

// Work that draws from a Random of its own. GCC and Clang have no common way to write a lambda that is both
// mutable and always inlined.
template <typename Work>
class AtRandom {
 public:
  explicit AtRandom(Work work, uint64_t seed = 1) : work_(work), random_(seed) {}
  [[gnu::always_inline]] void operator()() { work_(random_); }

 private:
  Work work_;
  Random random_;
};

// The standard work: regions of 16 KiB, 32 KiB apart, and requests of 8 KiB at random offsets in them.
inline constexpr size_t kRegion = 16 * kKiB;
inline constexpr size_t kStride = 32 * kKiB;
inline constexpr size_t kRequest = 8 * kKiB;

// A request's offset from the first region.
inline size_t pick(size_t count, Random& random) {
  const uint64_t bits = random.next();
  return ((bits >> 32) * count >> 32) * kStride + (bits >> 16) % (kRegion - kRequest);
}

}  // namespace bench
