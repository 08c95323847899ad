// Tries the cache on the machine's own CUDA driver, and asks that driver what the cache assumes of it.
#pragma once

#include <string>
#include <vector>

namespace pindown::check {

struct GpuAnswer {
  std::string question;
  std::string text;
  bool is_a_fault = false;
};

// There are none if there is no GPU. It starts the driver, so call it in a process of its own.
std::vector<GpuAnswer> examine_gpu();

}  // namespace pindown::check
