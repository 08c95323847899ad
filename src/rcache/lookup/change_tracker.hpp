// A cache's subscription, and how much of it the cache has drained. This is the counter check of a hit.
#pragma once

#include <pindown/inline.h>

#include <utility>

#include "notify/subscription.hpp"

namespace pindown::detail {

class ChangeTracker {
 public:
  explicit ChangeTracker(pindown_inline_cache& shared) : shared_(shared) { set_open_count(kNever); }

  // These three need no lock. The loads of the counts pair with the stores in drain, which come after the
  // changed regions have been retired.

  // Whether a hit may trust the cache with no further check.
  [[nodiscard]] bool fast_path_open() const noexcept { return pindown_inline_unchanged(&shared_) != 0; }
  // Whether every change that the counter has counted has been drained.
  [[nodiscard]] bool drained() const noexcept {
    return __atomic_load_n(__atomic_load_n(&shared_.counter, __ATOMIC_ACQUIRE), __ATOMIC_ACQUIRE) ==
           drained_count_.load(std::memory_order_acquire);
  }
  [[nodiscard]] Subscription& subscription() const { return *subscription_.load(std::memory_order_acquire); }

  // The rest needs the cache's lock.

  void drain(Subscriber& subscriber) noexcept {
    Subscription& source = subscription();
    const uint64_t count = source.counter().load();
    if (count == drained_count_.load(std::memory_order_relaxed)) return;
    source.drain(subscriber);
    if (std::exchange(has_lost_all_, false)) subscriber.on_change(kAllAddresses);
    if (locked_only_) return;
    drained_count_.store(count, std::memory_order_release);
    set_open_count(source.probes_everywhere() ? kNever : count);
  }
  // Whether every acquire must take the lock. Either way, they all do until the next drain.
  void set_locked_only(bool locked_only) noexcept {
    locked_only_ = locked_only;
    drained_count_ = kNever;
    set_open_count(kNever);
  }
  // The next drain finds that all memory has changed.
  void lose_all() noexcept {
    has_lost_all_ = true;
    set_locked_only(locked_only_);
  }
  [[nodiscard]] bool locked_only() const noexcept { return locked_only_; }

  // The first subscription, or a forked child's own in place of its parent's.
  void adopt(SubscriptionPtr fresh) noexcept {
    set_locked_only(false);
    owned_ = std::move(fresh);
    subscription_ = owned_.get();
    __atomic_store_n(&shared_.counter, reinterpret_cast<const uint64_t*>(&owned_->counter()),
                     __ATOMIC_RELEASE);
  }
  // No other call may follow. It frees memory, so the caller must not have the lock.
  void end_subscription() noexcept { owned_.reset(); }

 private:
  static constexpr uint64_t kNever = UINT64_MAX;  // no counter reaches it

  // It is the drained count, unless hits must probe first.
  void set_open_count(uint64_t count) noexcept {
    __atomic_store_n(&shared_.open_count, count, __ATOMIC_RELEASE);
  }

  pindown_inline_cache& shared_;
  std::atomic<uint64_t> drained_count_{kNever};  // the counter's value at the last drain
  std::atomic<Subscription*> subscription_{};
  SubscriptionPtr owned_;
  bool locked_only_ = false;
  bool has_lost_all_ = false;
};

}  // namespace pindown::detail
