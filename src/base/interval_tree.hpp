// A red-black tree of ranges that may overlap. Each node knows the highest end beneath it.
#pragma once

#include "base/range.hpp"
#include "base/relaxed.hpp"

namespace pindown::detail {

struct IntervalNode {
  [[nodiscard]] Range range() const { return {begin, end}; }

  Relaxed<uintptr_t> begin;
  Relaxed<uintptr_t> end;
  Relaxed<uintptr_t> highest_end;
  std::atomic<IntervalNode*> left{};  // stored with release, for the acquire in search
  std::atomic<IntervalNode*> right{};
  std::atomic<IntervalNode*> parent{};
  bool red = false;
  bool relinked = false;  // it has a new child, so its highest end may be wrong
};

// Not thread-safe, except as find_container allows.
class IntervalTree {
 public:
  IntervalTree();

  // Returns whether the node overlaps another.
  bool insert(IntervalNode& node) noexcept;
  void erase(IntervalNode& node) noexcept;

  // The lowest node that overlaps the range, or null.
  [[nodiscard]] IntervalNode* first_overlap(Range range) const noexcept;

  // In order. The visitor may not change the tree.
  template <typename Visit>
  void for_each_overlap(Range range, Visit visit) const {
    find_overlap(range, [&](IntervalNode& node) {
      visit(node);
      return false;
    });
  }

  template <typename Accept>
  IntervalNode* find_overlap(Range range, Accept accept) const {
    size_t steps = SIZE_MAX;
    return search(header_.parent.load(std::memory_order_acquire), range.end - 1, range.begin + 1, accept,
                  steps);
  }

  // A node that contains the range and that `accept` takes, within a number of steps. If nodes are never
  // freed, this may run beside a writer: it may then miss a node, or return one that has left the tree.
  template <typename Accept>
  IntervalNode* find_container(Range range, size_t steps, Accept accept) const {
    return search(header_.parent.load(std::memory_order_acquire), range.begin, range.end, accept, steps);
  }

  // Whether the order, the colours and the highest ends are all right. For tests.
  [[nodiscard]] bool valid() const;

 private:
  template <typename Accept>
  static IntervalNode* search(IntervalNode* node, uintptr_t begin_at_most, uintptr_t end_at_least,
                              Accept& accept, size_t& steps) {
    while (node != nullptr && node->highest_end >= end_at_least && steps > 0) {
      --steps;
      IntervalNode* left = node->left.load(std::memory_order_acquire);
      if (node->begin > begin_at_most) {
        node = left;
        continue;
      }
      if (left != nullptr && left->highest_end >= end_at_least) {
        if (IntervalNode* found = search(left, begin_at_most, end_at_least, accept, steps)) return found;
      }
      if (node->end >= end_at_least && accept(*node)) return node;
      node = node->right.load(std::memory_order_acquire);
    }
    return nullptr;
  }

  void repair_from(IntervalNode* node) noexcept;

  IntervalNode header_;  // its parent is the root
};

}  // namespace pindown::detail
