// Knows which mappings are watched for which subscriber, and hands each change from an event source to the
// queues that watch its range. docs/freshness.md argues why none is missed.
#pragma once

#include <boost/intrusive/list.hpp>
#include <memory>
#include <optional>

#include "notify/counter_table.hpp"
#include "notify/event_queue.hpp"
#include "notify/in_flight.hpp"
#include "notify/inbox.hpp"
#include "notify/mappings.hpp"
#include "notify/subscriber.hpp"

namespace pindown::detail {

// Thread-safe. What the event sources call is also safe beneath malloc and in a signal handler.
class Dispatcher {
 public:
  Dispatcher();
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher();

  // True in a forked child, however it was made. Every counter then reads 0, and changes are ignored.
  [[nodiscard]] bool inherited() const noexcept { return !unlocked_.alive; }
  // For a forked child, which must not hold its parent's descriptors.
  void close_descriptors() noexcept;

  // For subscribers.

  // Each source must live as long as the dispatcher. Throws.
  std::unique_ptr<EventQueue> open_queue(const EventSources& sources, uint64_t* mirror);
  void close_queue(std::unique_ptr<EventQueue> queue) noexcept;
  // `allowed` is the least private kind of mapping that may be watched. Null on success.
  const Refusal* watch(EventQueue& queue, Range range, Backing allowed) noexcept;
  // Stops watching the mappings in the range that the subscriber no longer needs.
  void unwatch(EventQueue& queue, Range range, const Subscriber& subscriber) noexcept;
  // The list is the caller's until its next call.
  ChangeList& take_changes(EventQueue& queue) noexcept;

  // For a source that runs before the change, on the thread that makes it.

  InFlight::Ticket begin_change(Change change) noexcept;
  void end_change(InFlight::Ticket ticket) noexcept;

  // For a source that may not wait for the lock.

  // Queues the change and then moves every counter.
  void post(Change change) noexcept;
  // The two halves of post, for a source that must move the counters before it can read the change.
  void increment_all_counters() noexcept { unlocked_.counters.increment_all(); }
  void post_counted(Change change) noexcept { unlocked_.inbox.push(change); }
  // Keeps the inbox from filling, unless another thread has the lock.
  void try_empty_inbox() noexcept;
  [[nodiscard]] const InFlight& in_flight() const noexcept { return unlocked_.in_flight; }

 private:
  // What is used without the lock. A forked child finds it zeroed.
  struct Unlocked {
    std::atomic<bool> alive;
    alignas(128) InFlight in_flight;
    alignas(128) Inbox inbox;
    CounterTable counters;
  };

  // These need the lock.
  void catch_up() noexcept;
  void deliver(Change change) noexcept;
  const Refusal* watch_mapping(EventQueue& queue, uintptr_t address, Range request, Backing allowed,
                               const InFlight::Snapshot& changing) noexcept;
  void drop_watch(EventQueue& queue, Range piece) noexcept;

  Arena arena_;
  Unlocked& unlocked_;

  SpinLock lock_;         // never held around malloc, a backend, or a call that a hook would see
  EventSources sources_;  // of every queue so far
  std::optional<Mappings> mappings_;
  Pool<RangeSet::Piece> pieces_{arena_};
  boost::intrusive::list<EventQueue> queues_;
};

}  // namespace pindown::detail
