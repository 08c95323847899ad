// The process's place in its job, from whichever launcher started it.
#pragma once

#include <cstdint>
#include <optional>

namespace pindown::job {

struct Place {
  std::optional<uint32_t> rank;
  std::optional<uint32_t> ranks;        // of the whole job
  std::optional<uint32_t> local_ranks;  // on this node
};

// Asks PMIx the first time, if the environment does not tell.
Place place() noexcept;
// As place, but never connects to PMIx.
Place known_place() noexcept;

}  // namespace pindown::job
