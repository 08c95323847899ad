#include "notify/interests.hpp"

namespace pindown::detail {

template <typename Choose>
Interests::Interest* Interests::take(Range range, Choose choose) noexcept {
  Interest* taken = nullptr;
  tree_.for_each_overlap(range, [&](IntervalNode& node) {
    auto& interest = static_cast<Interest&>(node);
    if (choose(interest)) interest.next_free = std::exchange(taken, &interest);
  });
  for (Interest* interest = taken; interest != nullptr; interest = interest->next_free)
    tree_.erase(*interest);
  return taken;
}

void Interests::place(Interest& interest, Range range, EventQueue* queue, bool is_promise) noexcept {
  if (range.empty()) return pool_.give(&interest);
  interest.begin = range.begin;
  interest.end = range.end;
  interest.queue = queue;
  interest.is_promise = is_promise;
  tree_.insert(interest);
}

// Adds the range, as one interest with those of its kind that are within `gap` bytes.
bool Interests::join(EventQueue& queue, Range range, bool is_promise, size_t gap) noexcept {
  const auto is_alike = [&](const IntervalNode& node) {
    const auto& interest = static_cast<const Interest&>(node);
    return interest.queue == &queue && interest.is_promise == is_promise;
  };
  if (tree_.find_container(range, SIZE_MAX, is_alike) != nullptr) return true;
  Interest* joined = pool_.take();
  if (joined == nullptr) return false;
  const Range near{range.begin - std::min(range.begin, gap),
                   range.end + std::min(UINTPTR_MAX - range.end, gap)};
  for (Interest* taken = take(near, is_alike); taken != nullptr;) {
    range = range.hull(taken->range());
    pool_.give(std::exchange(taken, taken->next_free));
  }
  place(*joined, range, &queue, is_promise);
  return true;
}

bool Interests::add(EventQueue& queue, Range range) noexcept {
  constexpr size_t kGap = size_t{256} << 10;  // so that scattered regions need few interests
  return join(queue, range, false, kGap);
}

bool Interests::add_promise(EventQueue& queue, Range range) noexcept { return join(queue, range, true, 1); }

bool Interests::is_promised(const EventQueue& queue, Range range) const noexcept {
  return tree_.find_container(range, SIZE_MAX, [&](const IntervalNode& node) {
    const auto& interest = static_cast<const Interest&>(node);
    return interest.queue == &queue && interest.is_promise;
  }) != nullptr;
}

// Puts back what lies outside the range. With no memory to split one, an interest stays whole, and a promise
// loses its upper part.
void Interests::cut(Interest* taken, Range range) noexcept {
  while (taken != nullptr) {
    Interest& interest = *std::exchange(taken, taken->next_free);
    Range below{interest.begin, range.begin};
    const Range above{range.end, interest.end};
    if (below.empty()) {
      below = above;
    } else if (Interest* upper = above.empty() ? nullptr : pool_.take()) {
      place(*upper, above, interest.queue, interest.is_promise);
    } else if (!above.empty() && !interest.is_promise) {
      below = interest.range();
    }
    place(interest, below, interest.queue, interest.is_promise);
  }
}

bool Interests::notify(const Change& change) noexcept {
  const auto is_ended = [&](const Interest& interest) {
    if (interest.is_promise) return change.takes_mapping();
    interest.queue->changed.add(change.range.intersection(interest.range()));
    interest.queue->counter->increment();
    return true;
  };
  Interest* const ended = take(change.range, is_ended);
  cut(ended, change.range);
  return ended != nullptr;
}

void Interests::remove(const EventQueue& queue, Range range) noexcept {
  cut(take(range, [&](const Interest& interest) { return interest.queue == &queue; }), range);
}

}  // namespace pindown::detail
