// Real pins for tests that any backend can serve.
#pragma once

#include "loopback/loopback.hpp"

namespace pindown::test {

// Through io_uring, which is the quickest, and through verbs on a kernel whose io_uring is too old.
class RealPins final : public loopback::Channel {
 public:
  RealPins() {
    try {
      channel_ = std::make_unique<loopback::UringChannel>();
    } catch (const Error&) {
      channel_ = loopback::open();
    }
  }

  [[nodiscard]] std::string name() const override { return channel_->name(); }
  [[nodiscard]] pindown_backend backend() const override { return channel_->backend(); }
  std::string transmit(ibv_sge source) override { return channel_->transmit(source); }

 private:
  std::unique_ptr<loopback::Channel> channel_;
};

}  // namespace pindown::test
