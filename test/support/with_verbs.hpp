// A fixture for tests that need an RDMA device.
#pragma once

#include "support/support.hpp"

namespace pindown::test {

class WithVerbs : public testing::Test {
 protected:
  void SetUp() override {
    if (!queues_) GTEST_SKIP() << "there is no RDMA device here; the guest has one";
  }

  loopback::QueuePairs& queues() { return *queues_; }

  // By "write", "read" or "send".
  void transfer(std::string_view operation, const Registration& from, const Registration& to) {
    if (operation == "write") queues().write(from.sge(), to.iova(), to.rkey());
    if (operation == "read") queues().read(to.sge(), from.iova(), from.rkey());
    if (operation == "send") queues().send(from.sge(), to.sge());
  }

 private:
  std::optional<loopback::QueuePairs> queues_ = loopback::QueuePairs::open();
};

}  // namespace pindown::test
