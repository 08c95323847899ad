// What recycling has saved. Nobody can know what glibc would have done, so this follows its rules: it unmaps
// a huge block at once, and trims its heap when twice the largest of the others is free. What else lies in
// the heap can make that wrong either way.
#pragma once

#include <utility>

#include "base/relaxed.hpp"
#include "recycle/block_pages.hpp"
#include "recycle/glibc_block.hpp"
#include "recycle/parked_blocks.hpp"

namespace pindown::detail {

class RecycledCounts {
 public:
  void note_loan() noexcept { blocks_.fetch_add(1, std::memory_order_relaxed); }

  // For a block that has just been parked, as it was lent. It needs the recycler's lock.
  void note_return(const Block& lent, bool was_touched, size_t parked_bytes,
                   bool threshold_is_fixed) noexcept {
    const size_t size = lent.bytes.size();
    if (size <= kReusedByGlibc) largest_ = std::max(largest_, size);
    untrimmed_bytes_ += was_touched ? size - lent.waste : 0;
    untrimmed_registered_ += lent.is_registered ? 1 : 0;
    const bool is_given_back = threshold_is_fixed
                                   ? has_own_mapping(lent.bytes)
                                   : size > kReusedByGlibc || parked_bytes >= 2 * largest_ - largest_ / 8;
    if (!is_given_back) return;
    Relaxed<uint64_t>& bytes = size >= 2 * kHugePage ? large_bytes_ : small_bytes_;
    bytes = bytes + std::min(std::exchange(untrimmed_bytes_, 0), parked_bytes);
    registrations_ = registrations_ + std::min(std::exchange(untrimmed_registered_, 0), parked_bytes / size);
  }

  // These are thread-safe.
  [[nodiscard]] uint64_t blocks() const noexcept { return blocks_; }
  [[nodiscard]] uint64_t spared_registrations() const noexcept { return registrations_; }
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

  size_t largest_ = 0;
  size_t untrimmed_bytes_ = 0;  // used again since glibc would last have given any back
  size_t untrimmed_registered_ = 0;

  std::atomic<uint64_t> blocks_ = 0;
  Relaxed<uint64_t> registrations_;
  Relaxed<uint64_t> small_bytes_;
  Relaxed<uint64_t> large_bytes_;
  std::atomic<double> small_price_ = 0;
  std::atomic<double> large_price_ = 0;
};

}  // namespace pindown::detail
