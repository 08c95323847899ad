// Tries the cache on the machine's own CUDA driver, and asks that driver what the cache assumes of it.
#pragma once

#include <string>

namespace pindown::check {

// Lines that are a question and its answer in turn, or none if there is no GPU. An answer that shows a fault
// begins with STALE or FAILED. It starts the driver, so call it in a process of its own.
std::string examine_gpu();

}  // namespace pindown::check
