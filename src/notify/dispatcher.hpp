// Knows which mappings are watched for which subscriber, and hands each change from an event source to the
// queues that watch its range. docs/freshness.md argues why none is missed.
#pragma once

#include <boost/intrusive/list.hpp>
#include <memory>

#include "notify/counter_table.hpp"
#include "notify/event_queue.hpp"
#include "notify/exposure.hpp"
#include "notify/inbox.hpp"
#include "notify/mappings.hpp"
#include "notify/purged_ranges.hpp"
#include "notify/raw_discards.hpp"
#include "notify/subscriber.hpp"

namespace pindown::detail {

// What may be watched beside private memory.
enum class Allowed : uint8_t {
  nothing_shared,
  watched_files,  // those that a source follows
  all_shared,     // on the user's promise
};

// Thread-safe. What the hooks and the reader call is also safe beneath malloc and in a signal handler.
class Dispatcher {
 public:
  Dispatcher();
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher();

  // True in a forked child, however it was made. Every counter then reads 0, and no other call is allowed.
  [[nodiscard]] bool inherited() const noexcept { return !unlocked_.alive; }
  // For a forked child, which must not hold its parent's descriptors.
  void close_descriptors() noexcept { mappings_.close_descriptor(); }

  // For subscribers.

  // Each source must live as long as the dispatcher. Throws.
  std::unique_ptr<EventQueue> open_queue(const EventSources& sources, uint64_t* mirror,
                                         bool skips_single_use = false);
  void close_queue(std::unique_ptr<EventQueue> queue) noexcept;
  // Null on success.
  const Refusal* watch(EventQueue& queue, Range range, Allowed allowed) noexcept;
  // Allows whatever shared memory is in the range now, until that is unmapped. Null on success.
  const Refusal* accept_promise(EventQueue& queue, Range range) noexcept;
  // Stops watching the mappings in the range that the subscriber no longer needs, if that is cheap.
  void unwatch(EventQueue& queue, Range range, const Subscriber& subscriber) noexcept;
  // Hands over every change that the counter had counted at the call. The subscriber runs without our lock.
  void drain(EventQueue& queue, Subscriber& subscriber) noexcept;
  // Both are for subscribers that have the hooks and the userfaultfd. The counters move when this changes.
  [[nodiscard]] Probing probing() const noexcept { return exposure_.probing(); }
  [[nodiscard]] bool exposed(Range range) noexcept;

  // For the hooks, which run on the thread that makes the call.

  // No watch begins in the range until the ticket comes back.
  InFlight::Ticket begin_call(Range range) noexcept { return unlocked_.in_flight.enter(range); }
  void before_change(const Change& change) noexcept;
  // `change` covers all that the call announced.
  void end_call(InFlight::Ticket ticket, const Change& change, bool still_mapped) noexcept;
  // For a call that names where its mapping should go.
  void before_map(Range range) noexcept;
  // With `rounded_up`, the kernel may have mapped more, to fill a huge page.
  // `shared_file` is the descriptor of a shared mapping, or -1.
  void after_map(Range range, bool rounded_up, int shared_file = -1) noexcept;
  // What shmdt would detach, if any subscriber could care.
  Range segment_at(uintptr_t address) noexcept;
  // Before a call changes the protection of mappings, or another of their flags.
  void before_flags_change(Range range) noexcept;
  // For a kernel that will copy these pages at their next write, even if they are pinned.
  void after_write_protection(Range range) noexcept;

  // A child could never join the parts of a mapping that we have split.
  void before_fork() noexcept;
  void after_fork_in_parent() noexcept { --forks_; }

  // For a source that may not wait for the lock.

  // Queues the change and then moves every counter.
  void post(const Change& change) noexcept;
  // The two halves of post, for a source that must move the counters before it can read the change.
  void increment_all_counters() noexcept { unlocked_.counters.increment_all(); }
  void post_counted(const Change& change) noexcept { unlocked_.inbox.push(change); }
  // Keeps the inbox from filling. It waits for the lock only if the inbox is close to that.
  void empty_inbox() noexcept;
  [[nodiscard]] const InFlight& in_flight() const noexcept { return unlocked_.in_flight; }

  // For a source whose records our lock guards.

  // The body gets the process's mappings. It may not allocate, or make a call that a hook sees.
  template <typename Body>
  auto with_lock(Body body) noexcept {
    const Lock lock(lock_);
    catch_up();
    return body(mappings_);
  }
  // Only such a body may call this.
  void deliver(const Change& change) noexcept;
  [[nodiscard]] bool is_locked() const noexcept { return lock_.is_locked(); }

  // For a source that starts or stops.

  // `safe` is older memory that counts as made through a hook.
  void set_hooks_reporting(bool reporting, std::span<const Range> safe = {}) noexcept;
  void probe_always() noexcept;
  // Ends the source's watches. To the queues that rely on it, everything has changed.
  void end_watches(EventSource& source) noexcept;

 private:
  using Lock = std::unique_lock<SpinLock>;
  // What is used without the lock. A forked child finds it zeroed.
  struct Unlocked {
    std::atomic<bool> alive;
    alignas(128) InFlight in_flight;
    alignas(128) Inbox inbox;
    CounterTable counters;
  };

  // The result may not own the lock.
  Lock lock_for_hook() noexcept;

  // These need the lock.
  void catch_up() noexcept;
  const Refusal* watch_mapping(EventQueue& queue, Range wanted, Allowed allowed,
                               const InFlight::Snapshot& changing) noexcept;
  const Refusal* check(const EventQueue& queue, std::optional<Mapping>& mapping, Allowed allowed) noexcept;
  void drop_watch(EventQueue& queue, Range piece, size_t largest) noexcept;
  void consider_leaving_unwatched(Range discarded) noexcept;
  void forget_rejoined() noexcept;
  [[nodiscard]] bool has_watch_in(Range range) const noexcept;
  void watch_again(EventQueue& queue, Range discarded) noexcept;
  void keep_joined(Range range) noexcept;

  Arena arena_;
  Unlocked& unlocked_;

  SpinLock lock_;         // never held around malloc, a backend, or a call that a hook would see
  EventSources sources_;  // of every queue so far
  Mappings mappings_;
  Pool<RangeSet::Piece> pieces_{arena_};
  Exposure exposure_{pieces_};
  RawDiscards raw_discards_{pieces_};
  PurgedRanges purged_{pieces_};
  boost::intrusive::list<EventQueue> queues_;
  std::atomic<unsigned> forks_ = 0;             // under way
  std::atomic<bool> watches_segments_ = false;  // now or ever
};

}  // namespace pindown::detail
