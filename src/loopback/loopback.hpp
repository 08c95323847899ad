// Transfers that stay on this machine, for the examples, the tests and `pindown check`. The library does not
// use them.
#pragma once

#include "verbs_channel.hpp"
#if !defined(PINDOWN_WITHOUT_URING)
#include "uring_channel.hpp"
#endif

namespace pindown::loopback {

// Verbs where a device has reliable queue pairs, and io_uring otherwise. Throws if neither works.
inline std::unique_ptr<Channel> open() {
  std::string why_no_device;
  if (auto queues = QueuePairs::open(0, &why_no_device))
    return std::make_unique<VerbsChannel>(std::move(*queues));
#if defined(PINDOWN_WITHOUT_URING)
  throw std::runtime_error("nothing here can pin memory: " + why_no_device +
                           ", and this build has no liburing");
#else
  try {
    return std::make_unique<UringChannel>();
  } catch (const Error& error) {
    throw std::runtime_error("nothing here can pin memory: " + why_no_device + ", and " + error.what());
  }
#endif
}

}  // namespace pindown::loopback
