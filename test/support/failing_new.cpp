#include "support/failing_new.hpp"

#include <dlfcn.h>

#include <new>

namespace {

thread_local int allocations_until_failure = 0;

}  // namespace

// It goes on to the real operator, whose `delete` then matches, a sanitizer's too.
void* operator new(size_t size) {
  static const auto real = reinterpret_cast<void* (*)(size_t)>(dlsym(RTLD_NEXT, "_Znwm"));
  if (allocations_until_failure > 0 && --allocations_until_failure == 0) throw std::bad_alloc();
  return real(size);
}

int pindown::test::fail_each_allocation(const std::function<void()>& work) {
  for (int failing = 1;; ++failing) {
    allocations_until_failure = failing;
    work();
    if (allocations_until_failure == 0) continue;
    allocations_until_failure = 0;
    return failing - 1;
  }
}
