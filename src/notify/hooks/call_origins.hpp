// Tells whether a stock stack's hooks would have seen a system call, and if not, whose code made it. UCX,
// Open MPI and libfabric hook a few of libc's functions, and then make the call themselves.
#pragma once

#include "notify/scan/observed_calls.hpp"
#include "notify/unseen_changes.hpp"

namespace pindown::detail {

// Thread-safe, and safe beneath malloc. It takes no lock.
class CallOrigins {
 public:
  explicit CallOrigins(UnseenChanges& unseen) : unseen_(unseen) {}

  // For a call that a hook has saved.
  Origin of(const SystemCall& call) noexcept;

 private:
  Origin of_code_at(uintptr_t address) noexcept;

  UnseenChanges& unseen_;
  std::array<std::atomic<uint64_t>, 128> known_{};  // each is an address, and its origin in the low byte
};

}  // namespace pindown::detail
