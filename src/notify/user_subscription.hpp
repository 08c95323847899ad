// A subscription for every monitor but the module: hybrid, strict, uffd, hooks or none.
#pragma once

#include "notify/process_monitor.hpp"
#include "notify/ready_signal.hpp"
#include "notify/subscription.hpp"

namespace pindown::detail {

class UserSubscription final : public Subscription {
 public:
  explicit UserSubscription(const SubscriptionOptions& options);
  ~UserSubscription() override;

  [[nodiscard]] const Counter& counter() const noexcept override { return queue_->counter->count; }
  [[nodiscard]] pindown_monitor_kind kind() const noexcept override;
  [[nodiscard]] bool is_off() const noexcept override { return options_.kind == PINDOWN_MONITOR_NONE; }

  [[nodiscard]] bool probes_everywhere() const noexcept override { return wants_backstop(); }
  [[nodiscard]] bool probes_within(Range range) const noexcept override;
  [[nodiscard]] bool probe(Range range) const noexcept override;
  [[nodiscard]] bool knows_of(Range pages) const noexcept override;
  void probe_some_shared() const noexcept override;

  [[nodiscard]] const Refusal* watch(Range range, Cookie cookie, Sharing sharing) noexcept override;
  [[nodiscard]] const Refusal* accept_promise(Range range) noexcept override;
  void unwatch(Range range, Cookie cookie) noexcept override;
  void drain(Subscriber& subscriber) noexcept override;
  int descriptor() override;
  void clear_descriptor() noexcept override;

 private:
  [[nodiscard]] bool wants_backstop() const noexcept;
  [[nodiscard]] bool trusts_hooks() const noexcept { return options_.trusts_hooks && has_hooks_; }
  [[nodiscard]] bool uses_witnesses() const noexcept { return has_hooks_ && !options_.keep_shared; }
  bool join_backstop() noexcept;
  void warn_of_no_backstop() noexcept;
  const Refusal* watch_first_mapping(Range& left, Sharing sharing, bool with_backstop) noexcept;

  ProcessMonitor& process_ = ProcessMonitor::get();
  const SubscriptionOptions options_;
  bool has_hooks_ = false;
  std::unique_ptr<EventQueue> queue_;

  enum class Joining : uint8_t { not_asked, joined, failed, forbidden };
  std::mutex joining_;
  std::atomic<Joining> backstop_ = Joining::not_asked;
  std::array<char, 200> obstacle_{};  // why it is forbidden

  std::optional<ReadySignal> ready_;
  unsigned start_followed_ = 0;  // of the backstop, whose eventfd `ready_` has
};

}  // namespace pindown::detail
