// Shows, with no system call, whether a watched file may have changed since its events were last drained.
#pragma once

#include <atomic>
#include <cstdint>

namespace pindown::detail {

// The kernel moves a word inside the call that changes a file. Any thread may ask `quiet`.
class FileFlag {
 public:
  using Word = std::atomic<uint32_t>;

  // If true, every change to a file whose call has returned has moved the counters. The last load pairs with
  // the store in `set_quiet_at`.
  [[nodiscard]] bool quiet() const noexcept {
    const uint32_t value = word_.load(std::memory_order_acquire)->load(std::memory_order_acquire);
    return value == quiet_value_.load(std::memory_order_acquire);
  }

  void raise() noexcept { quiet_value_ = kNever; }
  // The word must stay mapped for as long as the process lives.
  void set_quiet_at(const Word& word, uint32_t value) noexcept {
    word_ = &word;
    quiet_value_ = value;
  }
  void reset() noexcept {
    raise();
    set_quiet_at(kStill, 0);
  }

 private:
  static constexpr uint32_t kNever = UINT32_MAX;
  static constexpr Word kStill{0};

  std::atomic<const Word*> word_{&kStill};
  std::atomic<uint32_t> quiet_value_{0};
};

}  // namespace pindown::detail
