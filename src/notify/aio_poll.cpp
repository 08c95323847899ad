#include "notify/aio_poll.hpp"

#include <sys/mman.h>

#include <ctime>

#include "base/range.hpp"
#include "base/system.hpp"

namespace pindown::detail {

constexpr uint16_t kPollCommand = 5;  // IOCB_CMD_POLL, which older headers lack

bool AioPoll::open() noexcept {
  constexpr uint32_t kMagic = 0xa10a10a1;
  const Ring* ring = nullptr;
  if (raw_syscall(SYS_io_setup, 1, &ring) != 0 || ring == nullptr) return false;
  // The kernel has put the ring among the program's mappings, maybe in a hole that the program means to fill.
  const size_t bytes = pages_of(ring, ring->header_bytes + ring->entries * sizeof(io_event)).size();
  const bool familiar = ring->magic == kMagic && ring->incompatible_features == 0;
  const long apart = familiar ? map_apart(bytes, PROT_NONE) : -EINVAL;
  if (!is_error(apart)) {
    if (raw_syscall(SYS_mremap, ring, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, apart) == apart)
      return ring_ = reinterpret_cast<const Ring*>(apart), true;
    raw_syscall(SYS_munmap, apart, bytes);
  }
  raw_syscall(SYS_io_destroy, ring);
  return false;
}

bool AioPoll::submit(int descriptor, int events) noexcept {
  if (pending_ || (ring_ == nullptr && !open())) return false;
  request_ = {};
  request_.aio_lio_opcode = kPollCommand;
  request_.aio_fildes = descriptor;
  request_.aio_buf = events;
  tail_at_submit_ = tail();
  iocb* list = &request_;
  return pending_ = raw_syscall(SYS_io_submit, ring_, 1, &list) == 1;
}

void AioPoll::reap() noexcept {
  const timespec patience{0, 100'000'000};
  io_event completion{};
  long result = -EINTR;
  while (result == -EINTR) result = raw_syscall(SYS_io_getevents, ring_, 1, 1, &completion, &patience);
  pending_ = result != 1;
}

void AioPoll::cancel() noexcept {
  if (!pending_) return;
  io_event unused{};
  raw_syscall(SYS_io_cancel, ring_, &request_, &unused);
  reap();
}

}  // namespace pindown::detail
