// How many registrations were not kept, for each reason. It takes no lock.
#pragma once

#include <pindown/pindown.h>

#include <array>
#include <atomic>
#include <cstring>
#include <span>

namespace pindown::detail {

class UncachedCounts {
 public:
  // The text must stay valid. Reasons beyond the table's room share its last row.
  void add(const char* reason, uint64_t bytes) noexcept {
    for (Row& row : rows_) {
      const char* found = nullptr;
      const bool last = &row == &rows_.back();
      if (!row.reason.compare_exchange_strong(found, last ? "other reasons" : reason) && !last &&
          std::strcmp(found, reason) != 0)
        continue;
      ++row.count;
      row.bytes += bytes;
      return;
    }
  }

  size_t read(std::span<pindown_uncached> reasons) const noexcept {
    size_t filled = 0;
    for (const Row& row : rows_) {
      if (row.count != 0 && filled < reasons.size()) reasons[filled++] = {row.reason, row.count, row.bytes};
    }
    return filled;
  }

 private:
  struct Row {
    std::atomic<const char*> reason;
    std::atomic<uint64_t> count;
    std::atomic<uint64_t> bytes;
  };
  std::array<Row, 32> rows_{};
};

}  // namespace pindown::detail
