// Pins memory as io_uring fixed buffers.
#include <liburing.h>
#include <pindown/uring.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <numeric>
#include <thread>
#include <vector>

#include "base/sized_struct.hpp"
#include "base/system.hpp"

using namespace pindown::detail;

struct pindown_uring {
 public:
  static constexpr unsigned kMostSlots = 1U << 14;  // both limits are the kernel's
  static constexpr size_t kLargestBuffer = size_t{1} << 30;

  pindown_uring(io_uring* ring, unsigned slots) : ring_(ring), slots_(slots), free_(slots) {
    std::iota(free_.rbegin(), free_.rend(), 0);
    stranded_.reserve(slots);
    if (ring_ != nullptr && ring_->ring_fd < 0) fail(EBADF, "the ring has no ordinary descriptor");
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
  pindown_uring(const pindown_uring&) = delete;
  pindown_uring& operator=(const pindown_uring&) = delete;
  ~pindown_uring() {
    while (getpid() == owner_ && change_table(IORING_UNREGISTER_BUFFERS, nullptr, 0) == -EINTR) {
    }
  }

  [[nodiscard]] io_uring* ring() const { return ring_; }

  // A handle is its slot plus one, so that none is null.
  static uint32_t slot_of(void* handle) {
    return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(handle) - 1);
  }

  pindown_backend backend() {
    pindown_backend backend{};
    backend.context = this;
    backend.pin = [](void* self, void* addr, size_t length, uint64_t iova, unsigned /*access*/,
                     void** handle) {
      return static_cast<pindown_uring*>(self)->pin({addr, length}, iova, *handle);
    };
    backend.unpin = [](void* self, void* handle) {
      static_cast<pindown_uring*>(self)->unpin(slot_of(handle));
    };
    backend.keys = [](void* /*self*/, void* handle, uint32_t* lkey, uint32_t* /*rkey*/) {
      *lkey = slot_of(handle);
    };
    backend.max_regions = slots_;
    return backend;
  }

 private:
  using Clock = std::chrono::steady_clock;

  // Before Linux 6.4 a buffer stays pinned, and charged to RLIMIT_MEMLOCK, for a second after its removal.
  static bool kernel_unpins_late() {
    utsname system{};
    return uname(&system) == 0 && strverscmp(system.release, "6.4") < 0;
  }

  static int refuse(int error, const char* complaint) {
    backend_complaint() = complaint;
    return -error;
  }

  int pin(iovec buffer, uint64_t iova, void*& handle) {
    if (getpid() != owner_) return refuse(ECHILD, "the ring is the parent process's, so make a new one");
    if (iova != reinterpret_cast<uintptr_t>(buffer.iov_base))
      return refuse(EOPNOTSUPP, "io_uring has no iova");
    if (buffer.iov_len > kLargestBuffer) return refuse(E2BIG, "a fixed buffer is 1 GiB at most");
    std::unique_lock locked(mutex_);
    for (; !stranded_.empty() && update(stranded_.back(), {}) >= 0; stranded_.pop_back()) {
      free_.push_back(stranded_.back());
    }
    if (free_.empty()) return refuse(ENOSPC, "every slot for a fixed buffer is held");
    const uint32_t slot = free_.back();
    free_.pop_back();
    locked.unlock();

    int result = update(slot, buffer);
    while (result == -ENOMEM && Clock::now() < unpins_done_by_.load()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      result = update(slot, buffer);
    }
    if (result >= 0) {
      handle = reinterpret_cast<void*>(uintptr_t{slot} + 1);
      return 0;
    }
    give(slot, free_);
    return refuse(-result, meaning_of(-result));
  }

  static const char* meaning_of(int error) {
    switch (error) {
      case EFAULT:
        return "io_uring pins only memory that is mapped and writable, and not shared with a disk's file";
      case EOPNOTSUPP:
        return "this kernel's io_uring pins no mapping of a file on disk";
      case EEXIST:
        return "the ring serves one thread, and it is not this one";
      case ENOMEM:
        return "io_uring counts the pins of all of the user's processes, and huge pages whole";
      default:
        return nullptr;
    }
  }

  void unpin(uint32_t slot) {
    const bool emptied = update(slot, {}) >= 0;
    if (unpins_lag_) unpins_done_by_ = Clock::now() + std::chrono::milliseconds(1500);
    give(slot, emptied ? free_ : stranded_);
  }

  int update(uint32_t slot, iovec buffer) {
    const io_uring_rsrc_update2 change{slot, 0, reinterpret_cast<uintptr_t>(&buffer), 0, 1, 0};
    return change_table(IORING_REGISTER_BUFFERS_UPDATE, &change, sizeof(change));
  }

  // Not through liburing, which names a ring whose descriptor is registered by an index of one thread's.
  int change_table(unsigned operation, const void* argument, size_t size) {
    return static_cast<int>(raw_syscall(SYS_io_uring_register, ring_->ring_fd, operation, argument, size));
  }

  void give(uint32_t slot, std::vector<uint32_t>& to) {
    const std::lock_guard locked(mutex_);
    to.push_back(slot);
  }

  io_uring own_storage_{};
  std::unique_ptr<io_uring, void (*)(io_uring*)> own_ring_{nullptr, io_uring_queue_exit};
  io_uring* ring_;
  const unsigned slots_;
  const pid_t owner_ = getpid();
  const bool unpins_lag_ = kernel_unpins_late();
  std::atomic<Clock::time_point> unpins_done_by_;
  std::mutex mutex_;
  std::vector<uint32_t> free_;
  std::vector<uint32_t> stranded_;  // their unpins failed, so the next pin tries them again
};

int pindown_uring_create(io_uring* ring, unsigned slots, pindown_uring** uring) {
  return c_boundary([&] {
    pindown_uring*& result = result_slot(uring);
    if (slots > pindown_uring::kMostSlots) {
      fail(EINVAL, slots, " slots are more than io_uring's ", pindown_uring::kMostSlots);
    }
    result = new pindown_uring(ring, slots != 0 ? slots : pindown_uring::kMostSlots);
  });
}

void pindown_uring_destroy(pindown_uring* uring) { delete uring; }

io_uring* pindown_uring_ring(pindown_uring* uring) { return uring != nullptr ? uring->ring() : nullptr; }

int pindown_uring_backend(pindown_uring* uring, pindown_backend* backend) {
  return c_boundary([&] {
    require(uring, "the pindown_uring");
    write_sized(uring->backend(), backend, "pindown_backend", offsetof(pindown_backend, keys));
  });
}
