// Real pins, and a way to see which bytes a transfer through one carries. For the examples, the tests and
// `pindown check`; the library does not use it.
#pragma once

#include <liburing.h>
#include <sys/mman.h>
#include <unistd.h>

#include <mutex>
#include <pindown/pindown.hpp>

#include "loopback.hpp"

namespace pindown::wire {

class Wire {
 public:
  virtual ~Wire() = default;
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual pindown_backend backend() const = 0;
  // The bytes that arrive. Thread-safe.
  virtual std::string transmit(ibv_sge source) = 0;
};

// Writes a fixed buffer to a file, and reads the file.
class UringWire final : public Wire {
 public:
  UringWire() = default;
  UringWire(const UringWire&) = delete;
  UringWire& operator=(const UringWire&) = delete;
  ~UringWire() override { close(file_); }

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
  int file_ = memfd_create("wire", MFD_CLOEXEC);
  std::mutex mutex_;
};

// An RDMA WRITE into a buffer of its own.
class VerbsWire final : public Wire {
 public:
  static constexpr size_t kLongest = 1 << 20;

  explicit VerbsWire(Loopback loopback) : loopback_(std::move(loopback)) {
    if (!region_) throw std::system_error(errno, std::generic_category(), "ibv_reg_mr");
  }

  [[nodiscard]] std::string name() const override { return ibv_get_device_name(loopback_.context()->device); }
  [[nodiscard]] pindown_backend backend() const override { return verbs_backend(loopback_.pd()); }
  std::string transmit(ibv_sge source) override {
    const std::lock_guard locked(mutex_);
    loopback_.write(source, reinterpret_cast<uintptr_t>(target_.data()), region_->rkey);
    return target_.substr(0, source.length);
  }

 private:
  Loopback loopback_;
  std::string target_ = std::string(kLongest, 0);
  std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region_{
      ibv_reg_mr(loopback_.pd(), target_.data(), kLongest, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
      ibv_dereg_mr};
  std::mutex mutex_;
};

// Verbs where there is a device, and io_uring otherwise.
inline std::unique_ptr<Wire> open() {
  if (auto loopback = Loopback::open()) return std::make_unique<VerbsWire>(std::move(*loopback));
  return std::make_unique<UringWire>();
}

}  // namespace pindown::wire
