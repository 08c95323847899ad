// What recycling has saved.
#pragma once

#include <atomic>

#include "recycle/block_pages.hpp"
#include "recycle/parked_blocks.hpp"

namespace pindown::detail {

// Thread-safe.
class RecycledCounts {
 public:
  void add(const Block& lent, size_t bytes) noexcept {
    blocks_.fetch_add(1, std::memory_order_relaxed);
    if (lent.is_registered) registered_blocks_.fetch_add(1, std::memory_order_relaxed);
    if (lent.would_be_refaulted)
      (bytes >= 2 * kHugePage ? large_bytes_ : small_bytes_).fetch_add(bytes, std::memory_order_relaxed);
  }

  [[nodiscard]] uint64_t blocks() const noexcept { return blocks_; }
  [[nodiscard]] uint64_t registered_blocks() const noexcept { return registered_blocks_; }
  // Of the blocks that glibc would have given back to the kernel.
  [[nodiscard]] uint64_t unfaulted_bytes() const noexcept { return small_bytes_ + large_bytes_; }
  // A large block might have had huge pages, so it gets their price.
  [[nodiscard]] uint64_t unfaulted_nanoseconds() noexcept {
    const auto cost = [](uint64_t bytes, std::atomic<double>& price, size_t sample) {
      if (bytes != 0 && price == 0) price = nanoseconds_a_new_byte(sample);
      return static_cast<uint64_t>(static_cast<double>(bytes) * price);
    };
    return cost(small_bytes_, small_price_, kHugePage / 4) + cost(large_bytes_, large_price_, kHugePage);
  }

 private:
  static constexpr size_t kHugePage = size_t{2} << 20;

  std::atomic<uint64_t> blocks_ = 0;
  std::atomic<uint64_t> registered_blocks_ = 0;
  std::atomic<uint64_t> small_bytes_ = 0;
  std::atomic<uint64_t> large_bytes_ = 0;
  std::atomic<double> small_price_ = 0;
  std::atomic<double> large_price_ = 0;
};

}  // namespace pindown::detail
