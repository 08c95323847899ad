#include "transport/buffer_table.hpp"

#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <numeric>

#include "base/backoff.hpp"
#include "base/error.hpp"

namespace pindown::detail {
namespace {

using Clock = std::chrono::steady_clock;

// Before Linux 6.4 a buffer stays charged to RLIMIT_MEMLOCK for a second after its removal, from any ring.
const bool unpins_take_a_second = kernel_is_before("6.4");
std::atomic<Clock::time_point> unpins_done_by;

const char* meaning_of(int error) {
  switch (error) {
    case EFAULT:
      return "io_uring pins only memory that is mapped and writable, and not shared with a disk's file";
    case EOPNOTSUPP:
      return "before Linux 6.5, io_uring pins no System V segment and no mapping of a file on disk, such as "
             "initialised static data";
    case EINVAL:
      return "before Linux 6.5, io_uring pins no range that is partly of one file and partly not";
    case EEXIST:
      return "the ring serves one thread, and it is not this one";
    case ENOMEM:
      return "io_uring counts the pins of all of the user's processes, and huge pages whole";
    default:
      return nullptr;
  }
}

}  // namespace

BufferTable::BufferTable(io_uring* ring, unsigned slots) : ring_(ring), pinned_bytes_(slots), free_(slots) {
  std::iota(free_.rbegin(), free_.rend(), 0);
  stranded_.reserve(slots);
  if (ring_ != nullptr && ring_->ring_fd < 0) fail(EBADF, "the ring has no ordinary descriptor");
  if (kernel_is_before("6.13")) backlog_.emplace([this](iovec buffer) { return add_and_remove(buffer); });
  if (ring_ == nullptr) {
    constexpr unsigned kQueueDepth = 64;
    if (const int result = io_uring_queue_init(kQueueDepth, &own_storage_, 0); result < 0) {
      fail(-result, "io_uring_setup: ", errno_text(-result),
           result == -ENOMEM ? " (rings count against RLIMIT_MEMLOCK; raise it with ulimit -l)"
                             : " (see kernel.io_uring_disabled and the seccomp profile)");
    }
    own_ring_.reset(ring_ = &own_storage_);
  }
  if (const int result = io_uring_register_buffers_sparse(ring_, slots); result < 0) {
    fail_errno(-result,
               "cannot register a table of fixed buffers (it needs Linux 5.19, and a ring that has none)");
  }
}

// On a kernel that has a backlog, removing the table waits for pending requests, which may never complete.
// Closing a ring of our own cancels them. A caller's ring keeps the empty table in that case.
BufferTable::~BufferTable() {
  if (getpid() != owner_) return;
  if (backlog_ && may_have_requests()) {
    if (own_ring_) return;
    backlog_->add(1);  // so that there is a marker to wait for
    if (backlog_->still_pinned(true) != 0) return;
  }
  while (change_table(IORING_UNREGISTER_BUFFERS, nullptr, 0) == -EINTR) {
  }
}

// The caller may have closed its ring already, and the queues are then unmapped.
bool BufferTable::may_have_requests() const noexcept {
  const Range head = pages_of(ring_->sq.khead, sizeof(unsigned));
  return raw_syscall(SYS_msync, head.begin, head.size(), MS_ASYNC) == 0 && *ring_->sq.khead != 0;
}

int BufferTable::pin(iovec buffer, const char*& error_text) noexcept {
  const auto refuse = [&](int error, const char* text) { return error_text = text, -error; };
  if (getpid() != owner_) return refuse(ECHILD, "the ring is the parent process's, so make a new one");
  if (buffer.iov_len > kLargestBuffer) return refuse(E2BIG, "a fixed buffer is 1 GiB at most");
  const std::optional<uint32_t> slot = take_slot();
  if (!slot) return refuse(ENOSPC, "every slot for a fixed buffer is held");

  int result = update(*slot, buffer);
  while (result == -ENOMEM && Clock::now() < unpins_done_by.load()) {
    Backoff::sleep(std::chrono::milliseconds(10));
    result = update(*slot, buffer);
  }
  if (result >= 0) {
    pinned_bytes_[*slot] = static_cast<uint32_t>(pages_of(buffer.iov_base, buffer.iov_len).size());
    return static_cast<int>(*slot);
  }
  return_slot(*slot, free_);
  if (result == -ENOMEM && still_pinned(false) != 0)
    return refuse(ENOMEM,
                  "before Linux 6.13, a pending request keeps pinned every buffer that its ring removes");
  return refuse(-result, meaning_of(-result));
}

void BufferTable::unpin(uint32_t slot) noexcept { return_slot(slot, empty_slot(slot) ? free_ : stranded_); }

uint64_t BufferTable::still_pinned(bool wait) noexcept {
  if (getpid() != owner_) return 0;
  uint64_t bytes = 0;
  {
    const std::lock_guard locked(mutex_);
    retry_stranded();
    for (const uint32_t slot : stranded_) bytes += pinned_bytes_[slot];
  }
  return bytes + (backlog_ ? backlog_->still_pinned(wait) : 0);
}

void BufferTable::retry_stranded() noexcept {
  for (; !stranded_.empty() && empty_slot(stranded_.back()); stranded_.pop_back())
    free_.push_back(stranded_.back());
}

std::optional<uint32_t> BufferTable::take_slot() noexcept {
  const std::lock_guard locked(mutex_);
  retry_stranded();
  if (free_.empty()) return std::nullopt;
  const uint32_t slot = free_.back();
  free_.pop_back();
  return slot;
}

bool BufferTable::empty_slot(uint32_t slot) noexcept {
  if (update(slot, {}) < 0) return false;
  if (unpins_take_a_second) unpins_done_by = Clock::now() + UnpinBacklog::kPatience;
  if (backlog_) backlog_->add(pinned_bytes_[slot]);
  return true;
}

void BufferTable::return_slot(uint32_t slot, std::vector<uint32_t>& to) noexcept {
  const std::lock_guard locked(mutex_);
  to.push_back(slot);
}

// It keeps the lock, so that no pin finds the table full because of it.
int BufferTable::add_and_remove(iovec buffer) noexcept {
  const std::lock_guard locked(mutex_);
  if (free_.empty()) return -ENOSPC;
  const int added = update(free_.back(), buffer);
  return std::min(added < 0 ? added : update(free_.back(), {}), 0);
}

int BufferTable::update(uint32_t slot, iovec buffer) noexcept {
  const io_uring_rsrc_update2 change{slot, 0, reinterpret_cast<uintptr_t>(&buffer), 0, 1, 0};
  return change_table(IORING_REGISTER_BUFFERS_UPDATE, &change, sizeof(change));
}

// Not through liburing, which names a ring whose descriptor is registered by an index of one thread's.
int BufferTable::change_table(unsigned operation, const void* argument, size_t size) noexcept {
  return static_cast<int>(raw_syscall(SYS_io_uring_register, ring_->ring_fd, operation, argument, size));
}

}  // namespace pindown::detail
