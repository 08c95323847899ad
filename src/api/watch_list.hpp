// The public monitor: watches by cookie, over a subscription of any kind.
#pragma once

#include <pindown/monitor.h>

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>
#include <functional>
#include <mutex>
#include <span>

#include "base/error.hpp"
#include "base/interval_tree.hpp"
#include "notify/wake_descriptor.hpp"

namespace pindown::detail {

struct RefusedWatch : Error {
  RefusedWatch(const Refusal& refusal, Range range)
      : Error(refusal.code,
              text_of("cannot watch ", range.size(), " bytes at ", range.pointer(), ": ", refusal.reason)),
        reason(refusal.reason) {}
  const char* reason;
};

class WatchList final : private Subscriber {
 public:
  WatchList(uint64_t* counter, const pindown_options* options);
  WatchList(const WatchList&) = delete;
  WatchList& operator=(const WatchList&) = delete;
  ~WatchList();

  // Returns whether the watch needs probes of its own.
  bool watch(Range range, uint64_t cookie, Sharing sharing);
  // For a watch whose cookie is what the pin returns. `pin` runs after the watch has begun, with no lock.
  void watch_while(Range range, const std::function<uint64_t()>& pin);
  bool unwatch(uint64_t cookie);
  size_t get(std::span<pindown_notification> notifications);
  void probe(Range range);
  // The counter, after a probe.
  uint64_t count(Range range) noexcept;

  int descriptor();
  pindown_monitor_kind kind();
  [[nodiscard]] bool inherited() const { return subscription_->inherited(); }

  std::function<void()> on_destroy;

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Watch : IntervalNode, boost::intrusive::set_base_hook<>, boost::intrusive::list_base_hook<> {
    [[nodiscard]] bool named() const { return set_base_hook::is_linked(); }
    [[nodiscard]] bool queued() const { return list_base_hook::is_linked(); }
    uint64_t cookie = 0;
    Range changed;
  };
  struct CookieOf {
    using type = uint64_t;
    type operator()(const Watch& watch) const { return watch.cookie; }
  };

  Lock enter();
  void on_change(Range range) noexcept override;
  Watch& begin(Range range, Sharing sharing);
  void name(Watch& watch, uint64_t cookie);
  void end(Watch& watch) noexcept;
  void signal_queue() noexcept { wake_.set_raised(!queue_.empty()); }
  void move_counter() noexcept { __atomic_add_fetch(counter_, 1, __ATOMIC_SEQ_CST); }

  uint64_t* const counter_;
  SubscriptionPtr subscription_;
  WakeDescriptor wake_;  // raised while the queue has something, for any call may fill it

  std::mutex mutex_;
  IntervalTree tree_;  // owns the watches
  boost::intrusive::set<Watch, boost::intrusive::key_of_value<CookieOf>> cookies_;
  boost::intrusive::list<Watch> queue_;
};

inline WatchList& checked(pindown_monitor* monitor) {
  require(monitor, "the monitor");
  return *reinterpret_cast<WatchList*>(monitor);
}

}  // namespace pindown::detail
