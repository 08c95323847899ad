// What each system call that a hook sees does to memory, and who must hear of it. This runs beneath malloc
// and in signal handlers, on a stack of its own and with signals blocked. It may not allocate or log.
#pragma once

#include <optional>

#include "notify/backstop/backstop.hpp"
#include "notify/hooks/loaded_code.hpp"
#include "notify/hooks/rings.hpp"

namespace pindown::detail {

// It is made for one call. A change is reported both before its call and after it. So a watch that begins in
// between ends too.
class HookedCalls {
 public:
  HookedCalls(Dispatcher& dispatcher, Backstop& backstop, LoadedCode& code, Rings& rings, Origin origin)
      : dispatcher_(dispatcher), backstop_(backstop), code_(code), rings_(rings), origin_(origin) {}

  // Empty if the site should make the call itself, as it must if the call can block.
  using Result = std::optional<long>;
  Result observe(const SystemCall& call) noexcept;

 private:
  // Returns whether the range was known to be private memory.
  bool before_unmap(Range range) noexcept;
  void after_unmap(Range range, bool still_mapped) noexcept;
  void after_map(Range range, Effect effect) noexcept;
  void before_discard(Range range) noexcept;
  void after_discard(Range range) noexcept;

  Result observe_mmap(const SystemCall& call) noexcept;
  Result observe_unmap(const SystemCall& call, Range range) noexcept;
  Result observe_release(const SystemCall& call, Range range) noexcept;
  Result observe_mremap(const SystemCall& call) noexcept;
  Result observe_discard(const SystemCall& call, Range range) noexcept;
  Result observe_process_madvise(const SystemCall& call) noexcept;
  Result observe_mprotect(const SystemCall& call) noexcept;
  Result observe_brk(const SystemCall& call) noexcept;
  Result observe_shmat(const SystemCall& call) noexcept;

  Dispatcher& dispatcher_;
  Backstop& backstop_;
  LoadedCode& code_;
  Rings& rings_;
  const Origin origin_;
};

}  // namespace pindown::detail
