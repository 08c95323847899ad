// Replacements for the functions in libc that take pages away.
#pragma once

#include <atomic>

#include "notify/in_flight.hpp"

namespace pindown::detail {

// Runs beneath malloc and in signal handlers: it may not allocate, log, or wait without bound.
class HookListener {
 public:
  virtual InFlight::Ticket before_change(Change change) noexcept = 0;
  virtual void after_change(InFlight::Ticket ticket) noexcept = 0;
  // Another library has patched over the hooks, so any change may have been missed.
  virtual void after_overwrite() noexcept = 0;

 protected:
  ~HookListener() = default;
};

// Patches libc, the first time and after an overwrite, or throws. The listener must live for ever. Not
// thread-safe.
void install_hooks(HookListener& listener);

// Makes each call as the program would, and reports whether all reached a hook. They do not when
// something in front of libc, such as tcmalloc, makes the system call itself.
bool prove_hooks_fire();

// False from when another library patches over a hook, until install_hooks has dealt with that.
bool hooks_intact() noexcept;

}  // namespace pindown::detail
