// Transfers that stay on this machine, for the examples, the tests and `pindown check`. The library does not
// use them.
#pragma once

#include "uring_channel.hpp"
#include "verbs_channel.hpp"

namespace pindown::loopback {

// Verbs where there is a device, and io_uring otherwise.
inline std::unique_ptr<Channel> open() {
  if (auto queues = QueuePairs::open()) return std::make_unique<VerbsChannel>(std::move(*queues));
  return std::make_unique<UringChannel>();
}

}  // namespace pindown::loopback
