// A subscription to the dispatcher, for every monitor but the module: hybrid, strict, uffd, hooks or none.
#pragma once

#include "notify/process_events.hpp"
#include "notify/ready_signal.hpp"
#include "notify/subscription.hpp"

namespace pindown::detail {

class UserSubscription final : public Subscription {
 public:
  explicit UserSubscription(const SubscriptionOptions& options);
  ~UserSubscription() override;

  [[nodiscard]] const Counter& counter() const noexcept override { return queue_->counter->count; }
  [[nodiscard]] pindown_monitor_kind kind() const noexcept override;
  [[nodiscard]] Probing probing() const noexcept override;
  [[nodiscard]] bool exposed(Range range) const noexcept override {
    return events_.dispatcher().exposed(range);
  }
  [[nodiscard]] bool await_events() const noexcept override;
  [[nodiscard]] bool needs_file_check(Range range) const noexcept override {
    return follows_files_ && events_.files().follows(range);
  }
  [[nodiscard]] const FileFlag* file_flag() const noexcept override { return &events_.files().flag(); }
  void check_files() const noexcept override {
    if (follows_files_) events_.files().catch_up();
  }
  [[nodiscard]] const Refusal* watch(Range range, Cookie cookie, bool checks_files) noexcept override;
  [[nodiscard]] const Refusal* accept_promise(Range range) noexcept override;
  void note_reuse() noexcept override {
    if (queue_->single_use) queue_->single_use->end_streak();
  }
  void stop_skipping() noexcept override {
    if (queue_->single_use) queue_->single_use->stop();
  }
  void unwatch(Range range, Cookie cookie, const Subscriber& subscriber) noexcept override;
  void drain(Subscriber& subscriber) noexcept override;
  int descriptor() override;
  void clear_descriptor() noexcept override;

 private:
  void use(EventSource& source);
  void leave_sources() noexcept;

  ProcessEvents& events_ = ProcessEvents::get();
  const SubscriptionOptions options_;
  bool follows_files_ = false;
  EventSources sources_;
  std::unique_ptr<EventQueue> queue_;
  std::optional<ReadySignal> ready_;
  unsigned start_followed_ = 0;  // of the userfaultfd source, whose eventfd `ready_` has
  unsigned file_start_followed_ = 0;
};

}  // namespace pindown::detail
