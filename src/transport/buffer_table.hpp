// A ring's table of fixed buffers. Each registration takes one slot of it.
#pragma once

#include <liburing.h>

#include <memory>
#include <optional>
#include <vector>

#include "transport/unpin_backlog.hpp"

namespace pindown::detail {

// Thread-safe.
class BufferTable {
 public:
  static constexpr unsigned kMostSlots = 1U << 14;  // both limits are the kernel's
  static constexpr size_t kLargestBuffer = size_t{1} << 30;

  // With a ring of its own if `ring` is null. Throws.
  BufferTable(io_uring* ring, unsigned slots);
  BufferTable(const BufferTable&) = delete;
  BufferTable& operator=(const BufferTable&) = delete;
  ~BufferTable();

  [[nodiscard]] io_uring* ring() const { return ring_; }
  [[nodiscard]] size_t slots() const { return pinned_bytes_.size(); }
  [[nodiscard]] bool serves_any_thread() const { return (ring_->flags & kSingleIssuer) == 0; }
  [[nodiscard]] bool unpins_can_be_late() const { return backlog_.has_value() || !serves_any_thread(); }

  // Returns the slot, or a negative errno and perhaps a text.
  int pin(iovec buffer, const char*& error_text) noexcept;
  void unpin(uint32_t slot) noexcept;
  // As pindown_backend's callback.
  uint64_t still_pinned(bool wait) noexcept;

 private:
  static constexpr unsigned kSingleIssuer = 1U << 12;  // a flag of the ring, which liburing 2.2 does not name

  std::optional<uint32_t> take_slot() noexcept;
  // It needs the lock.
  void retry_stranded() noexcept;
  bool empty_slot(uint32_t slot) noexcept;
  void return_slot(uint32_t slot, std::vector<uint32_t>& to) noexcept;
  [[nodiscard]] bool may_have_requests() const noexcept;
  int add_and_remove(iovec buffer) noexcept;
  int update(uint32_t slot, iovec buffer) noexcept;
  int change_table(unsigned operation, const void* argument, size_t size) noexcept;

  io_uring own_storage_{};
  std::unique_ptr<io_uring, void (*)(io_uring*)> own_ring_{nullptr, io_uring_queue_exit};
  io_uring* ring_;
  const pid_t owner_ = getpid();
  std::optional<UnpinBacklog> backlog_;  // only on kernels that can have one
  std::vector<uint32_t> pinned_bytes_;   // by slot, each written by the thread that has the slot

  std::mutex mutex_;
  std::vector<uint32_t> free_;
  std::vector<uint32_t> stranded_;  // their unpins failed, so the issuer tries them again
};

}  // namespace pindown::detail
