// A thread that does some work whenever a descriptor is readable.
#pragma once

#include <functional>
#include <thread>

#include "base/system.hpp"

namespace pindown::detail {

class ProgressThread {
 public:
  ProgressThread(int fd, const std::function<void()>& work);
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;
  ~ProgressThread();

 private:
  Descriptor stop_;
  std::thread thread_;
};

}  // namespace pindown::detail
