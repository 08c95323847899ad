// The automatic limit on bytes, which follows the system's limits and the room that the node has.
#pragma once

#include <chrono>

#include "rcache/budget/process_budget.hpp"

namespace pindown::detail {

// It needs the cache's lock, except where it says otherwise.
class AutomaticLimit {
 public:
  // Throws.
  AutomaticLimit(uint64_t ranks, uint64_t backend_flags);

  [[nodiscard]] ProcessBudget::Terms terms() const noexcept { return terms_for(facts_.pins); }
  // If the process raised its limit on locked memory as far as it may.
  [[nodiscard]] ProcessBudget::Terms highest_terms() const noexcept;

  enum class Look : uint8_t {
    none,
    glance,    // at the limit on locked memory
    thorough,  // at the cgroups too
    at_node,   // and at the node, to keep what is borrowed
    for_more,  // or to borrow more
  };
  // Each says which look is due. Those that read files come ten times a second at most.
  Look due_at_a_miss(uint64_t bytes, bool is_full) noexcept;
  Look due_at_rest() noexcept;

  struct Facts {
    uint64_t pins = 0;    // the limit on locked memory
    uint64_t memory = 0;  // of the node or the cgroup; 0 if it was not read
    int64_t change = 0;   // by which the rank may grow, or should shrink
  };
  // The caller must not have the lock. Throws.
  [[nodiscard]] static Facts read(Look look);
  void adopt(const Facts& facts, uint64_t used) noexcept;

 private:
  [[nodiscard]] ProcessBudget::Terms terms_for(uint64_t pin_limit) const noexcept;
  [[nodiscard]] uint64_t equal_share() const noexcept { return facts_.memory / 2 / ranks_; }
  bool may_read_files() noexcept;

  const uint64_t ranks_;
  const uint64_t backend_flags_;
  Facts facts_;
  uint64_t borrowed_ = 0;
  uint64_t bytes_since_look_ = 0;
  std::chrono::nanoseconds next_look_{};
};

}  // namespace pindown::detail
