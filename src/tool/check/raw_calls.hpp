// System calls that bypass libc, made as programs make them. Each returns the kernel's own result.
#pragma once

#include <array>

namespace pindown::check {

using Arguments = std::array<long, 6>;
long call_inline(long number, const Arguments& arguments);
long call_from_generated_code(long number, const Arguments& arguments);

// By an instruction in the program's own file, as in Go's runtime or a sanitizer's.
template <typename... Words>
long inline_syscall(long number, Words... words) {
  return call_inline(number, {(long)words...});  // pointers and integers alike
}

// By an instruction that was written at run time, which gives the process doubt.
template <typename... Words>
long generated_syscall(long number, Words... words) {
  return call_from_generated_code(number, {(long)words...});
}

}  // namespace pindown::check
