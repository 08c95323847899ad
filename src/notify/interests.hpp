// Which queues must hear of a change to which addresses. Safe beneath malloc.
#pragma once

#include "base/arena.hpp"
#include "base/interval_tree.hpp"
#include "notify/change.hpp"
#include "notify/event_queue.hpp"

namespace pindown::detail {

// An interest lasts until its pages change, whether or not the subscriber still has a region there. It may so
// cause one false alarm, but a miss seldom has to add one, and an eviction never has to remove one.
class Interests {
 public:
  explicit Interests(Arena& arena) : pool_(arena) {}

  // These two return false if there is no memory.
  bool add(EventQueue& queue, Range range) noexcept;
  // A promise lasts until its pages are unmapped.
  bool add_promise(EventQueue& queue, Range range) noexcept;
  [[nodiscard]] bool is_promised(const EventQueue& queue, Range range) const noexcept;

  // Hands the change to the queues that it concerns, and to no other. Returns whether there was one.
  bool notify(const Change& change) noexcept;
  void remove(const EventQueue& queue, Range range) noexcept;

 private:
  struct Interest : IntervalNode {
    EventQueue* queue = nullptr;
    bool is_promise = false;
    Interest* next_free = nullptr;
  };

  // All the interests in the range that `choose` accepts, linked by `next_free`. They have left the tree.
  template <typename Choose>
  Interest* take(Range range, Choose choose) noexcept;
  void place(Interest& interest, Range range, EventQueue* queue, bool is_promise) noexcept;
  bool join(EventQueue& queue, Range range, bool is_promise, size_t gap) noexcept;
  void cut(Interest* taken, Range range) noexcept;

  Pool<Interest> pool_;
  IntervalTree tree_;
};

}  // namespace pindown::detail
