// Has the kernel report, through a userfaultfd, the changes that no hook can see. It runs while it has a
// user.
#pragma once

#include "notify/backstop/armed_memory.hpp"
#include "notify/backstop/event_reader.hpp"
#include "notify/dispatcher.hpp"

namespace pindown::detail {

// With HMM, a GPU's kernel can read any of the process's memory, but NVIDIA's driver refuses a mapping that
// is armed. The program may load CUDA at any time, so it is enough that the driver is there.
bool may_use_nvidia_hmm() noexcept;

// Thread-safe.
class Backstop final : private EventReader::Listener {
 public:
  explicit Backstop(Dispatcher& dispatcher) : dispatcher_(dispatcher) {}

  // Throws if it cannot start.
  void add_user();
  void remove_user() noexcept;
  // For a forked child, where the descriptors still refer to the parent's memory.
  void close_descriptors() noexcept;

  // For its users.

  // Arms at least the part of the range that lies in its first mapping. Null on success.
  [[nodiscard]] const Refusal* arm(Range range) noexcept;
  [[nodiscard]] bool has_anonymous(Range range) noexcept;
  // Waits until every change already made has moved the counters. False if it gave up.
  [[nodiscard]] bool probe() noexcept;
  // Waits until every change that has moved the counters has been reported.
  void await_report() const noexcept;
  // Written to whenever the reader moves the counters. Each start has a new one.
  [[nodiscard]] const Descriptor& eventfd() const noexcept { return eventfd_; }
  [[nodiscard]] unsigned starts() const noexcept { return starts_; }
  // For a mapping of our own that was copied from the program's.
  void disarm_copy(Range range) const noexcept;

  // For the hooks, which have blocked signals. These do nothing unless it runs.

  // Before a call that takes pages away, which then need not wait for the reader.
  void disarm(Range range) noexcept;
  // Once the range has been mapped or disarmed, or before it gets another protection.
  void keep_joined(Range range) noexcept;

 private:
  template <typename Body>
  void unless_stuck(Body body) noexcept;
  void restart_if_lost() noexcept;
  // These two need `starting_`.
  void start_unless_running();
  void stop() noexcept;

  void before_event() noexcept override;
  void after_event() noexcept override { ++reads_; }
  void on_event(const Change& change) noexcept override;
  void on_move(Range from, uintptr_t to) noexcept override;

  Dispatcher& dispatcher_;
  Userfaultfd userfaultfd_;
  Descriptor eventfd_;
  std::atomic<unsigned> reads_ = 0;  // odd while the reader has an event
  std::atomic<bool> running_ = false;
  std::atomic<unsigned> starts_ = 0;

  SpinLock lock_;  // its holder has blocked signals, and makes no call that has an event
  ArmedMemory armed_{userfaultfd_};

  std::mutex starting_;
  size_t users_ = 0;
  std::optional<EventReader> reader_;
};

}  // namespace pindown::detail
