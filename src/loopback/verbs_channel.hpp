// A channel that makes an RDMA WRITE into a buffer of its own.
#pragma once

#include <mutex>

#include "channel.hpp"
#include "queue_pairs.hpp"

namespace pindown::loopback {

class VerbsChannel final : public Channel {
 public:
  static constexpr size_t kLongest = 256 << 10;

  explicit VerbsChannel(QueuePairs queues) : queues_(std::move(queues)) {
    if (!region_) throw std::system_error(errno, std::generic_category(), "ibv_reg_mr");
  }

  [[nodiscard]] std::string name() const override { return ibv_get_device_name(queues_.context()->device); }
  [[nodiscard]] pindown_backend backend() const override { return verbs_backend(queues_.pd()); }
  std::string transmit(ibv_sge source) override {
    const std::lock_guard locked(mutex_);
    queues_.write(source, reinterpret_cast<uintptr_t>(target_.data()), region_->rkey);
    return target_.substr(0, source.length);
  }

 private:
  QueuePairs queues_;
  std::string target_ = std::string(kLongest, 0);
  std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region_{
      ibv_reg_mr(queues_.pd(), target_.data(), kLongest, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
      ibv_dereg_mr};
  std::mutex mutex_;
};

}  // namespace pindown::loopback
