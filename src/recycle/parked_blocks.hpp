// The blocks that the program has freed and glibc has not, and those of them that are in use again.
#pragma once

#include <boost/container/static_vector.hpp>
#include <functional>
#include <optional>

#include "base/range.hpp"
#include "recycle/churn.hpp"

namespace pindown::detail {

struct Block {
  Range bytes;
  int node = 0;  // of NUMA
  bool is_registered = false;
  bool would_be_refaulted = false;  // had glibc got it
  Milliseconds parked_at{};
  size_t waste = 0;                // while it is lent, the bytes that were not asked for
  std::optional<uint64_t> mark{};  // what its marked word held when it was parked
};

struct Wanted {
  size_t bytes;
  size_t alignment;  // a power of two
  int node;
};

// Empty for every block. It must be small enough that std::function does not allocate.
using Choice = std::function<bool(const Block&)>;

// Not thread-safe. It does not allocate, or touch a block.
class ParkedBlocks {
 public:
  static constexpr size_t kMost = 256;

  // If there were too many, the oldest leaves, and the caller must free it.
  [[nodiscard]] std::optional<Block> park(const Block& block) noexcept;
  // The smallest that fits, unless it is far too large or would take all the waste past `most_waste`.
  std::optional<Block> lend(const Wanted& wanted, size_t most_waste) noexcept;
  // For a block that the program frees or resizes. Empty unless it is known to have been lent.
  std::optional<Block> end_loan(const void* address) noexcept;
  std::optional<Block> unpark(const void* address) noexcept;
  std::optional<Block> unpark_oldest(const Choice& is_chosen = nullptr) noexcept;
  // Of those that are larger than `least`, the one that is nearest in size, if realloc would keep it aligned.
  std::optional<Block> unpark_nearest(const Wanted& wanted, size_t least) noexcept;

  [[nodiscard]] size_t parked_bytes() const noexcept { return parked_bytes_; }
  [[nodiscard]] size_t wasted_bytes() const noexcept { return wasted_bytes_; }

 private:
  using Blocks = boost::container::static_vector<Block, kMost>;  // the oldest first

  Block unpark(const Blocks::iterator& block) noexcept;

  Blocks parked_;
  Blocks lent_;  // the program can free one past us, so no address here is ever used
  size_t parked_bytes_ = 0;
  size_t wasted_bytes_ = 0;
};

}  // namespace pindown::detail
