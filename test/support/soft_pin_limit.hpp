// Makes RLIMIT_MEMLOCK bind the calling thread and those that it starts, even root's, for as long as it
// lives.
#pragma once

#include <linux/capability.h>
#include <sys/resource.h>

#include "support/support.hpp"

namespace pindown::test {

class SoftPinLimit {
 public:
  // Each takes the automatic budget that the limit should give.
  explicit SoftPinLimit(size_t budget) {
    getrlimit(RLIMIT_MEMLOCK, &before_);
    syscall(SYS_capget, &header_, capabilities_.data());
    auto fewer = capabilities_;
    fewer[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    EXPECT_EQ(syscall(SYS_capset, &header_, fewer.data()), 0);
    set(budget);
  }
  void set(size_t budget) const {
    const rlimit limit{std::min<rlim_t>((budget + 2) / 3 * 4, before_.rlim_max), before_.rlim_max};
    EXPECT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  }

  SoftPinLimit(const SoftPinLimit&) = delete;
  SoftPinLimit& operator=(const SoftPinLimit&) = delete;
  ~SoftPinLimit() {
    setrlimit(RLIMIT_MEMLOCK, &before_);
    syscall(SYS_capset, &header_, capabilities_.data());
  }

 private:
  rlimit before_{};
  __user_cap_header_struct header_{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> capabilities_{};
};

}  // namespace pindown::test
