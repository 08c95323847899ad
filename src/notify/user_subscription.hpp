// A subscription to the dispatcher, for every monitor but the module: hybrid, strict, uffd, hooks or none.
#pragma once

#include "notify/process_events.hpp"
#include "notify/subscription.hpp"

namespace pindown::detail {

class UserSubscription final : public Subscription {
 public:
  explicit UserSubscription(const SubscriptionOptions& options);
  ~UserSubscription() override { events_.dispatcher().close_queue(std::move(queue_)); }

  [[nodiscard]] const Counter& counter() const noexcept override { return queue_->counter->count; }
  [[nodiscard]] pindown_monitor_kind kind() const noexcept override;
  [[nodiscard]] bool await_events() const noexcept override {
    return !probes() || userfaultfd_->await_events();
  }
  [[nodiscard]] const Refusal* watch(Range range, Cookie cookie) noexcept override;
  void unwatch(Range range, Cookie cookie, const Subscriber& subscriber) noexcept override;
  void drain(Subscriber& subscriber) noexcept override;
  int descriptor() override;

 private:
  ProcessEvents& events_ = ProcessEvents::get();
  UserfaultfdSource* userfaultfd_ = nullptr;
  const SubscriptionOptions options_;
  Descriptor eventfd_;
  std::unique_ptr<EventQueue> queue_;
};

}  // namespace pindown::detail
