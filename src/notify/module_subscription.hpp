// A subscription to the kernel module: an open of /dev/pindown.
#pragma once

#include "base/descriptor.hpp"
#include "notify/subscription.hpp"

namespace pindown::detail {

class ModuleSubscription final : public Subscription {
 public:
  explicit ModuleSubscription(uint64_t* mirror);
  ~ModuleSubscription() override;

  [[nodiscard]] const Counter& counter() const noexcept override { return *counter_; }
  [[nodiscard]] pindown_monitor_kind kind() const noexcept override { return PINDOWN_MONITOR_MODULE; }
  [[nodiscard]] const Refusal* watch(Range range, Cookie cookie, Sharing sharing) noexcept override;
  void unwatch(Range range, Cookie cookie) noexcept override;
  void drain(Subscriber& subscriber) noexcept override;
  int descriptor() override { return device_.get(); }

 private:
  struct Unmap {
    void operator()(Counter* counter) const;
  };

  long restarting_ioctl(unsigned long request, const void* argument) const noexcept;

  // If the program takes this, the mapping keeps the watches alive, and the counter moving.
  Descriptor device_;
  std::unique_ptr<Counter, Unmap> counter_;
};

}  // namespace pindown::detail
