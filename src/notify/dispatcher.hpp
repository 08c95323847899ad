// Hands each change to the queues that it concerns, and remembers what the changes tell of the address space.
// docs/freshness.md argues why none is missed.
#pragma once

#include <memory>
#include <mutex>

#include "base/spin_lock.hpp"
#include "notify/counter_table.hpp"
#include "notify/inbox.hpp"
#include "notify/interests.hpp"
#include "notify/maps/private_memory.hpp"
#include "notify/refusal.hpp"
#include "notify/subscriber.hpp"
#include "notify/unseen_changes.hpp"

namespace pindown::detail {

// Thread-safe.
class Dispatcher {
 public:
  Dispatcher();
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher();

  // True in a forked child, however it was made. Every counter then reads 0, and no other call is allowed.
  [[nodiscard]] bool inherited() const noexcept { return !unlocked_.alive; }

  // For subscribers.

  // Throws.
  std::unique_ptr<EventQueue> open_queue(uint64_t* mirror);
  void close_queue(std::unique_ptr<EventQueue> queue) noexcept;

  struct Watched {
    const Refusal* refusal = nullptr;
    bool is_private = false;  // it is known to be
    bool is_promised = false;
  };
  // From now the queue gets the changes that are reported in the range, at least until the first.
  Watched watch(EventQueue& queue, Range range) noexcept;
  // False if there is no memory.
  bool accept_promise(EventQueue& queue, Range range) noexcept;
  void withdraw_promise(EventQueue& queue, Range range) noexcept;
  // Hands over every change that the counter had counted at the call. The subscriber runs without our lock.
  void drain(EventQueue& queue, Subscriber& subscriber) noexcept;

  // For those who learn of changes. These are safe beneath malloc and in a signal handler, and hardly wait.

  // The counters have moved on return. Returns whether the range was known to be private memory.
  bool report(const Change& change) noexcept;
  // For a change whose range is not yet known, or that concerns no range.
  void increment_all_counters() noexcept { unlocked_.counters.increment_all(); }

  // For records that must follow each unmap.

  // It hears under our lock, and before the call returns if it `may_have` something in the range.
  struct UnmapListener : Subscriber {
    [[nodiscard]] virtual bool may_have(Range range) const noexcept = 0;

   protected:
    ~UnmapListener() = default;
  };
  // Call it before any other thread can call us.
  void tell_of_unmaps(UnmapListener& listener) noexcept { unmap_listener_ = &listener; }
  // No change is delivered while the body runs. It may not allocate, or make a call that a hook sees.
  template <typename Body>
  auto with_lock(Body body) noexcept {
    const Lock lock = lock_and_catch_up();
    return body();
  }
  // Only such a body may call these.
  [[nodiscard]] bool is_private(Range range) const noexcept { return private_.contains(range); }
  void deliver(const Change& change) noexcept;
  void learn(const Change& mapping) noexcept { private_.note(mapping); }
  UnseenChanges& unseen() noexcept { return unseen_; }

 private:
  using Lock = std::unique_lock<SpinLock>;
  // What is used without the lock. A forked child finds it zeroed.
  struct Unlocked {
    std::atomic<bool> alive;
    alignas(128) Inbox inbox;
    CounterTable counters;
  };

  Lock lock_and_catch_up() noexcept;
  void catch_up() noexcept;

  Arena arena_;
  Unlocked& unlocked_;

  SpinLock lock_;  // never held around malloc, a backend, or a call that a hook would see
  Pool<RangeSet::Piece> pieces_{arena_};
  Interests interests_{arena_};
  PrivateMemory private_{pieces_};
  ChangedRanges unfinished_{pieces_};  // discards that may still be to come
  UnseenChanges unseen_{pieces_};
  bool hears_of_maps_ = false;
  UnmapListener* unmap_listener_ = nullptr;
};

}  // namespace pindown::detail
