// The event source that hears from the kernel, through a userfaultfd. It runs while it has a user.
#pragma once

#include "notify/event_reader.hpp"
#include "notify/watched_mappings.hpp"

namespace pindown::detail {

class UserfaultfdSource final : public EventSource {
 public:
  explicit UserfaultfdSource(Dispatcher& dispatcher) : dispatcher_(dispatcher) {}

  void add_user() override;
  void remove_user() noexcept override;
  // Starts afresh if the program has taken the descriptor. Every region that relied on it ends.
  void restart_if_lost() noexcept;
  // For a forked child, where the descriptors still refer to the parent's memory.
  void close_descriptors() noexcept;

  // The probe: waits until every change already made has moved the counters. False if it gave up.
  [[nodiscard]] bool await_events() const noexcept;
  // Written to whenever the reader moves the counters. Each start has a new one.
  [[nodiscard]] const Descriptor& eventfd() const noexcept { return eventfd_; }
  [[nodiscard]] unsigned starts() const noexcept { return starts_; }

  [[nodiscard]] bool needs_watches() const noexcept override { return true; }
  [[nodiscard]] const Refusal* watch(Range mapping, bool for_good) noexcept override;
  [[nodiscard]] Range watched_with(Range mapping) const noexcept override { return watched_.around(mapping); }
  [[nodiscard]] bool has_watch_in(Range range) const noexcept override { return watched_.overlap(range); }
  void unwatch(Range range) noexcept override { watched_.unwatch(range); }
  void keep_joined(Range range, Mappings& mappings, const InFlight& in_flight) noexcept override;
  void prepare_gap(Range gap, Mappings& mappings, const InFlight& in_flight) noexcept override;
  void note(const Change& change) noexcept override { watched_.note(change); }
  void await_counted_changes() const noexcept override;
  void await_unmap_of(Range range) const noexcept override;

 private:
  // These need `starting_`.
  void start_unless_running();
  void stop() noexcept;

  Dispatcher& dispatcher_;
  Userfaultfd userfaultfd_;
  Descriptor eventfd_;
  WatchedMappings watched_{userfaultfd_};
  std::atomic<unsigned> reads_ = 0;
  std::atomic<bool> running_ = false;
  std::atomic<unsigned> starts_ = 0;

  std::mutex starting_;
  size_t users_ = 0;
  std::optional<EventReader> reader_;
};

}  // namespace pindown::detail
