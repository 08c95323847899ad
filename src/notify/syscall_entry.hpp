// The hook for libc's `syscall`, through which UCX's hooks and tcmalloc map and unmap.
//
// It is assembly, so that every other system call goes on with no frame of ours on the stack. Some of those
// return twice, or on another stack.
#pragma once

#include <cstddef>

namespace pindown::detail {

// When another library patches over us, we patch over it in turn, with a new layer of hooks. Each layer goes
// on to what it displaced, so the chain ends even if that library calls our older layer.
inline constexpr size_t kHookLayers = 4;

// Returns the layer's entry. It sends the calls in kObservedNumbers to `observer`, and the others to `next`,
// or straight to the kernel if that is null. Both take the arguments of `syscall`.
void* route_syscall(size_t layer, void* observer, void* next) noexcept;

}  // namespace pindown::detail
