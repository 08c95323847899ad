#include "base/interval_tree.hpp"

#include <boost/intrusive/rbtree_algorithms.hpp>

namespace pindown::detail {
namespace {

struct NodeTraits {
  using node = IntervalNode;
  using node_ptr = IntervalNode*;
  using const_node_ptr = const IntervalNode*;
  using color = bool;

  static node_ptr get_parent(const_node_ptr n) { return n->parent.load(std::memory_order_relaxed); }
  static node_ptr get_left(const_node_ptr n) { return n->left.load(std::memory_order_relaxed); }
  static node_ptr get_right(const_node_ptr n) { return n->right.load(std::memory_order_relaxed); }
  static void set_parent(node_ptr n, node_ptr to) { n->parent.store(to, std::memory_order_release); }
  static void set_left(node_ptr n, node_ptr to) {
    n->left.store(to, std::memory_order_release);
    n->relinked = true;
  }
  static void set_right(node_ptr n, node_ptr to) {
    n->right.store(to, std::memory_order_release);
    n->relinked = true;
  }
  static color get_color(const_node_ptr n) { return n->red; }
  static void set_color(node_ptr n, color to) { n->red = to; }
  static color black() { return false; }
  static color red() { return true; }
};
using Algorithms = boost::intrusive::rbtree_algorithms<NodeTraits>;

[[gnu::always_inline]] inline uintptr_t highest_end_of(const IntervalNode& node) {
  const auto below = [](const IntervalNode* child) -> uintptr_t {
    return child != nullptr ? uintptr_t{child->highest_end} : 0;
  };
  return std::max<uintptr_t>(
      node.end, std::max(below(NodeTraits::get_left(&node)), below(NodeTraits::get_right(&node))));
}

// Returns whether the node's highest end has changed.
[[gnu::always_inline]] inline bool recompute(IntervalNode& node) {
  node.relinked = false;
  const uintptr_t highest = highest_end_of(node);
  if (node.highest_end == highest) return false;
  node.highest_end = highest;
  return true;
}

// The number of black nodes on every path down, or -1 if anything is wrong.
int black_height(const IntervalNode* node, Range begins) {
  if (node == nullptr) return 0;
  if (node->relinked || node->begin < begins.begin || node->begin > begins.end ||
      node->highest_end != highest_end_of(*node)) {
    return -1;
  }
  const IntervalNode* left = NodeTraits::get_left(node);
  const IntervalNode* right = NodeTraits::get_right(node);
  if (node->red && ((left != nullptr && left->red) || (right != nullptr && right->red))) return -1;
  const int height = black_height(left, {begins.begin, node->begin});
  if (height < 0 || height != black_height(right, {node->begin, begins.end})) return -1;
  return node->red ? height : height + 1;
}

}  // namespace

IntervalTree::IntervalTree() { Algorithms::init_header(&header_); }

// One descent finds the node's place, raises the highest ends above it, and meets whatever could overlap it:
// each earlier node is on the path or to its left, and the next node is on the path.
bool IntervalTree::insert(IntervalNode& node) noexcept {
  const Range range = node.range();
  node.highest_end = range.end;
  Algorithms::insert_commit_data place;
  place.node = &header_;
  place.link_left = true;
  uintptr_t earlier_end = 0;
  uintptr_t next_begin = UINTPTR_MAX;
  for (IntervalNode* at = NodeTraits::get_parent(&header_); at != nullptr;) {
    place.node = at;
    const uintptr_t highest = at->highest_end;
    if (highest < range.end) at->highest_end = range.end;
    place.link_left = range.begin < at->begin;
    if (place.link_left) {
      next_begin = at->begin;
    } else if (highest > range.begin) {
      const IntervalNode* left = NodeTraits::get_left(at);
      earlier_end =
          std::max<uintptr_t>({earlier_end, at->end, left != nullptr ? uintptr_t{left->highest_end} : 0});
    }
    at = place.link_left ? NodeTraits::get_left(at) : NodeTraits::get_right(at);
  }
  Algorithms::insert_unique_commit(&header_, &node, place);
  repair_from(&node);
  return earlier_end > range.begin || next_begin < range.end;
}

// If the left subtree reaches the range, either it has an overlap or nothing further right can.
IntervalNode* IntervalTree::first_overlap(Range range) const noexcept {
  IntervalNode* node = NodeTraits::get_parent(&header_);
  while (node != nullptr && node->highest_end > range.begin) {
    IntervalNode* left = NodeTraits::get_left(node);
    if (left != nullptr && left->highest_end > range.begin) {
      node = left;
    } else if (node->begin >= range.end) {
      break;
    } else if (node->end > range.begin) {
      return node;
    } else {
      node = NodeTraits::get_right(node);
    }
  }
  return nullptr;
}

void IntervalTree::erase(IntervalNode& node) noexcept {
  IntervalNode* lowest_changed = NodeTraits::get_parent(&node);
  if (NodeTraits::get_left(&node) != nullptr && NodeTraits::get_right(&node) != nullptr) {
    IntervalNode* successor = Algorithms::next_node(&node);
    IntervalNode* above = NodeTraits::get_parent(successor);
    lowest_changed = above == &node ? successor : above;
  }
  Algorithms::erase(&header_, &node);
  repair_from(lowest_changed);
}

// After Boost has rebalanced, each node with a new child lies on the path from the lowest change to the root,
// or is a child of such a node on that path.
void IntervalTree::repair_from(IntervalNode* node) noexcept {
  for (bool changed_below = false; node != &header_; node = NodeTraits::get_parent(node)) {
    if (!node->relinked && !changed_below) [[likely]]
      continue;
    if (node->relinked) {
      IntervalNode* left = NodeTraits::get_left(node);
      IntervalNode* right = NodeTraits::get_right(node);
      if (left != nullptr && left->relinked) recompute(*left);
      if (right != nullptr && right->relinked) recompute(*right);
    }
    changed_below = recompute(*node);
  }
}

bool IntervalTree::valid() const {
  return black_height(NodeTraits::get_parent(&header_), kAllAddresses) >= 0;
}

}  // namespace pindown::detail
