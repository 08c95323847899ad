// A channel that writes an io_uring fixed buffer to a file, and reads the file.
#pragma once

#include <liburing.h>
#include <sys/mman.h>
#include <unistd.h>

#include <mutex>

#include "channel.hpp"

namespace pindown::loopback {

class UringChannel final : public Channel {
 public:
  UringChannel() = default;
  UringChannel(const UringChannel&) = delete;
  UringChannel& operator=(const UringChannel&) = delete;
  ~UringChannel() override { close(file_); }

  [[nodiscard]] std::string name() const override { return "io_uring"; }
  [[nodiscard]] pindown_backend backend() const override { return uring_.backend(); }
  std::string transmit(ibv_sge source) override {
    const std::lock_guard locked(mutex_);
    io_uring_prep_write_fixed(io_uring_get_sqe(uring_.ring()), file_, reinterpret_cast<void*>(source.addr),
                              source.length, 0, static_cast<int>(source.lkey));
    io_uring_submit(uring_.ring());
    io_uring_cqe* completion = nullptr;
    int result = -EINTR;
    while (result == -EINTR) result = io_uring_wait_cqe(uring_.ring(), &completion);
    if (result == 0) result = completion->res;
    io_uring_cqe_seen(uring_.ring(), completion);
    if (result < 0) throw std::system_error(-result, std::generic_category(), "IORING_OP_WRITE_FIXED");
    std::string arrived(result, 0);
    arrived.resize(std::max<ssize_t>(pread(file_, arrived.data(), arrived.size(), 0), 0));
    return arrived;
  }

 private:
  Uring uring_;
  int file_ = memfd_create("sink", MFD_CLOEXEC);
  std::mutex mutex_;
};

}  // namespace pindown::loopback
