// Real pins, and a way to see which bytes a transfer through one carries.
#pragma once

#include <infiniband/verbs.h>

#include <pindown/pindown.hpp>
#include <string>

namespace pindown::loopback {

class Channel {
 public:
  virtual ~Channel() = default;
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual pindown_backend backend() const = 0;
  // The bytes that arrive. Thread-safe.
  virtual std::string transmit(ibv_sge source) = 0;
};

}  // namespace pindown::loopback
