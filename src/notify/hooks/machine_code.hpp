// The code that we write. Each processor has a file that implements it, along with the way from a stub to
// `observe`.
#pragma once

#include <atomic>
#include <boost/container/static_vector.hpp>
#include <span>

#include "notify/scan/observed_calls.hpp"

namespace pindown::detail {

inline constexpr size_t kStubBytes = 128;
using MachineCode = boost::container::static_vector<uint8_t, kStubBytes>;

#if defined(__x86_64__)
inline constexpr size_t kJumpBytes = 5;
inline constexpr uintptr_t kJumpReach = uintptr_t{1} << 31;
#else
inline constexpr size_t kJumpBytes = 4;
inline constexpr uintptr_t kJumpReach = uintptr_t{1} << 27;
#endif

// Whether this processor lets a hook keep every register.
bool can_keep_registers() noexcept;

MachineCode jump(uintptr_t from, uintptr_t to) noexcept;
// Of two bytes. Empty if none reaches.
MachineCode short_jump(uintptr_t from, uintptr_t to) noexcept;

// Code for the address `at`. It runs the instructions that were moved from before the site, and looks the
// call's number up in the table. If `observe` does not make the call, the site does, so that it keeps its
// address. But with no such instructions, the site itself has been replaced, and the stub makes the call.
MachineCode stub(uintptr_t at, std::span<const uint8_t> moved, uintptr_t site, const bool* table) noexcept;

// For a call that a hook has saved. The site's function has a return address only if it calls no other.
uintptr_t site_of(const SystemCall& call) noexcept;
uintptr_t return_address_of(const SystemCall& call) noexcept;
// Where the call before this return address leads, through the PLT. 0 for a call through a register.
uintptr_t function_called_before(uintptr_t return_address) noexcept;

// The head of a stack for hooks, which lies at its top. Valid as zeroed memory.
struct HookStack {
  std::atomic<uint32_t> is_taken;
  std::atomic<HookStack*> next;
};

}  // namespace pindown::detail

// What the assembly uses. It saves every register, blocks signals, takes a stack and makes the call.
extern "C" {
#pragma GCC visibility push(hidden)
extern std::atomic<pindown::detail::HookStack*> pindown_hook_stacks;
// Returns whether it has made the call.
bool pindown_observe(pindown::detail::SystemCall* call, pindown::detail::HookStack* stack) noexcept;
#pragma GCC visibility pop
}
