// A subscription to the user-space monitor: hybrid, strict, uffd, hooks or none.
#pragma once

#include "notify/monitor.hpp"

namespace pindown::detail {

class UserSubscription final : public Subscription {
 public:
  explicit UserSubscription(const SubscriptionOptions& options);
  ~UserSubscription() override { monitor_.close_view(std::move(view_)); }

  [[nodiscard]] const Counter& counter() const noexcept override { return view_->bell->count; }
  [[nodiscard]] pindown_monitor_kind kind() const noexcept override;
  [[nodiscard]] bool await_events() const noexcept override { return !probes() || monitor_.await_events(); }
  [[nodiscard]] const Refusal* watch(Range range, Cookie cookie) noexcept override;
  void unwatch(Range range, Cookie cookie, const Subscriber& subscriber) noexcept override;
  void drain(Subscriber& subscriber) noexcept override;
  int descriptor() override;

 private:
  Monitor& monitor_ = Monitor::get();
  const SubscriptionOptions options_;
  Descriptor eventfd_;
  std::unique_ptr<View> view_;
};

}  // namespace pindown::detail
