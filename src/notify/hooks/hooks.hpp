// The process's hooks. They stay for as long as it lives, but do nothing in a forked child until it makes its
// own.
#pragma once

#include "notify/hooks/call_origins.hpp"
#include "notify/hooks/hooked_calls.hpp"

namespace pindown::detail {

// It must live as long as the process, as a hook may be on its way there.
class Hooks {
 public:
  // Hooks all the code there is. What it cannot hook becomes doubt. It throws only for want of memory, and
  // one thread at a time may call it.
  Hooks(Dispatcher& dispatcher, Backstop& backstop, Doubt& doubt);

  // Whether libc's own calls come to them.
  [[nodiscard]] bool work() const noexcept { return work_; }
  HookedCalls::Result observe(const SystemCall& call) noexcept {
    return HookedCalls(dispatcher_, backstop_, code_, rings_, origins_.of(call)).observe(call);
  }

 private:
  Dispatcher& dispatcher_;
  Backstop& backstop_;
  LoadedCode code_;
  Rings rings_;
  CallOrigins origins_{dispatcher_.unseen()};
  bool work_ = false;
};

}  // namespace pindown::detail
