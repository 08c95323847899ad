// A subscription whose changes a test makes up.
#pragma once

#include <map>
#include <vector>

#include "notify/subscription.hpp"

namespace pindown::detail {

class FakeSubscription final : public Subscription {
 public:
  void change(Range range) {
    changes_.push_back(range);
    ++counter_;
  }

  [[nodiscard]] const Counter& counter() const noexcept override { return counter_; }
  [[nodiscard]] pindown_monitor_kind kind() const noexcept override { return PINDOWN_MONITOR_HYBRID; }
  [[nodiscard]] bool probes_everywhere() const noexcept override { return probes; }
  [[nodiscard]] bool probes_within(Range range) const noexcept override { return range.overlaps(shared); }
  [[nodiscard]] bool knows_of(Range /*pages*/) const noexcept override { return true; }
  [[nodiscard]] const Refusal* watch(Range range, Cookie cookie, Sharing /*sharing*/) noexcept override {
    if (refusal == nullptr) watches[cookie] = range;
    return refusal;
  }
  void unwatch(Range /*range*/, Cookie cookie) noexcept override { watches.erase(cookie); }
  void drain(Subscriber& subscriber) noexcept override {
    for (const Range range : std::exchange(changes_, {})) subscriber.on_change(range);
  }
  int descriptor() override { return -1; }

  bool probes = false;
  Range shared;
  const Refusal* refusal = nullptr;
  std::map<Cookie, Range> watches;

 private:
  Counter counter_ = 1;
  std::vector<Range> changes_;
};

}  // namespace pindown::detail
