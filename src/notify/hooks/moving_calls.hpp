// The system calls that move pages to other frames, which the kernel cannot do while they are pinned.
#pragma once

#include <atomic>

#include "base/range.hpp"
#include "notify/scan/observed_calls.hpp"

namespace pindown::detail {

// No site is hooked for their sake, as nothing goes stale by them. glibc has no function for these, so they
// come through `syscall`, which has a hook.
inline constexpr auto kMovingNumbers = std::to_array<long>({SYS_mbind, SYS_move_pages, SYS_migrate_pages});

// A hook calls it before such a call, on the hook's stack and with signals blocked.
inline constinit std::atomic<void (*)(Range pages)> before_pages_move;

// The pages that the call would move, and the rest of their huge pages. Empty if there are none.
Range pages_to_move(const SystemCall& call) noexcept;

}  // namespace pindown::detail
