// Which hits must first probe for changes that have not yet reached the counter.
#pragma once

#include <cstdint>

namespace pindown::detail {

enum class Probing : uint8_t {
  never,
  exposed,  // those in memory that no hook saw made
  always,
};

}  // namespace pindown::detail
