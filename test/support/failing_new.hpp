// Makes `new` fail. A program that links this has it for all of its libraries.
#pragma once

#include <functional>

namespace pindown::test {

// Repeats the work, with the calling thread's first allocation failing, then its second, and so on until the
// work makes no more. Returns how many failed.
int fail_each_allocation(const std::function<void()>& work);

}  // namespace pindown::test
