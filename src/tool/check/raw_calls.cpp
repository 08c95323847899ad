#include "tool/check/raw_calls.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>

#include "tool/check/memory.hpp"
#include "tool/check/trial.hpp"

namespace pindown::check {

#if defined(__x86_64__)

long call_inline(long number, const Arguments& arguments) {
  asm volatile("mov %4, %%r10; mov %5, %%r8; mov %6, %%r9; syscall"
               : "+a"(number)
               : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "g"(arguments[3]),
                 "g"(arguments[4]), "g"(arguments[5])
               : "rcx", "r8", "r9", "r10", "r11", "memory");
  return number;
}

// mov %rcx, %r10; mov 8(%rsp), %rax; syscall; ret
constexpr std::array<uint8_t, 11> kGeneratedCode{0x49, 0x89, 0xca, 0x48, 0x8b, 0x44,
                                                 0x24, 0x08, 0x0f, 0x05, 0xc3};

#elif defined(__aarch64__)

long call_inline(long number, const Arguments& arguments) {
  asm volatile("mov x8, %0; ldp x0, x1, [%1]; ldp x2, x3, [%1, 16]; ldp x4, x5, [%1, 32]; svc 0; mov %0, x0"
               : "+r"(number)
               : "r"(arguments.data())
               : "x0", "x1", "x2", "x3", "x4", "x5", "x8", "memory");
  return number;
}

// mov x8, x6; svc 0; ret
constexpr std::array<uint32_t, 3> kGeneratedCode{0xaa0603e8, 0xd4000001, 0xd65f03c0};

#else

long call_inline(long /*number*/, const Arguments& /*arguments*/) {
  throw Unsupported("this processor has no such test");
}
constexpr std::array<uint8_t, 0> kGeneratedCode{};

#endif

__attribute__((no_sanitize("undefined"))) long call_from_generated_code(long number,
                                                                        const Arguments& arguments) {
  using Function = long(long, long, long, long, long, long, long number);
  static Function* const function = [] {
    if (kGeneratedCode.empty()) throw Unsupported("this processor has no such test");
    auto* page = static_cast<char*>(mmap(nullptr, kPage, kReadWrite, kAnonymous, -1, 0));
    if (page == MAP_FAILED) throw std::bad_alloc();
    std::ranges::copy(std::as_bytes(std::span(kGeneratedCode)), reinterpret_cast<std::byte*>(page));
    __builtin___clear_cache(page, page + kPage);
    if (mprotect(page, kPage, PROT_READ | PROT_EXEC) != 0)
      throw Unsupported("generated code is forbidden here");
    return reinterpret_cast<Function*>(page);
  }();
  const auto [a, b, c, d, e, f] = arguments;
  return function(a, b, c, d, e, f, number);
}

}  // namespace pindown::check
