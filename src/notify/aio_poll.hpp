// One poll request in a context of Linux AIO (4.18). The kernel posts its completion to a ring in our memory,
// and it needs no thread of ours to do that.
#pragma once

#include <linux/aio_abi.h>

#include <atomic>
#include <cstdint>

namespace pindown::detail {

// Not thread-safe. The context lasts as long as the process, since hits read its ring with no lock.
class AioPoll {
 public:
  // False if the kernel refuses. A pending request keeps the descriptor's file open.
  bool submit(int descriptor, int events) noexcept;
  // Waits for the completion, a tenth of a second at most.
  void reap() noexcept;
  void cancel() noexcept;

  [[nodiscard]] bool pending() const noexcept { return pending_; }
  [[nodiscard]] bool completed() const noexcept { return pending_ && tail() != tail_at_submit_; }
  // It moves at each completion.
  [[nodiscard]] const std::atomic<uint32_t>& tail() const noexcept { return ring_->tail; }
  [[nodiscard]] uint32_t tail_at_submit() const noexcept { return tail_at_submit_; }

 private:
  // The kernel's struct aio_ring. Its address names the context.
  struct Ring {
    uint32_t id, entries, head;
    std::atomic<uint32_t> tail;
    uint32_t magic, compatible_features, incompatible_features, header_bytes;
  };

  bool open() noexcept;

  const Ring* ring_ = nullptr;
  iocb request_{};
  uint32_t tail_at_submit_ = 0;
  bool pending_ = false;
};

}  // namespace pindown::detail
