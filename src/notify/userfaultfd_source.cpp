#include "notify/userfaultfd_source.hpp"

#include "base/thread.hpp"

namespace pindown::detail {

UserfaultfdSource::UserfaultfdSource(Dispatcher& dispatcher, std::function<void()> on_unannounced_unmap)
    : dispatcher_(dispatcher), on_unannounced_unmap_(std::move(on_unannounced_unmap)) {
  const auto read = [](void* self) -> void* {
    pthread_setname_np(pthread_self(), "pindown-reader");
    static_cast<UserfaultfdSource*>(self)->read_events();
    return nullptr;
  };
  pthread_detach(start_small_thread(read, this));
}

const Refusal* UserfaultfdSource::watch(Range mapping) noexcept {
  if (lost_) return &kMonitorLost;
  return userfaultfd_.watch(mapping) ? nullptr : &kUnwatchable;
}

void UserfaultfdSource::unwatch(Range mapping) noexcept {
  if (!lost_) userfaultfd_.unwatch(mapping);
}

void UserfaultfdSource::read_events() noexcept {
  while (userfaultfd_.wait()) {
    // Reading an event lets its thread go on. So the counters move before the read, and the changes that
    // hooks have announced are noted before it too.
    const InFlight::Snapshot announced(dispatcher_.in_flight());
    ++reads_;
    dispatcher_.increment_all_counters();
    if (const std::optional<Change> change = userfaultfd_.read()) {
      if (change->effect == Effect::unmap && !announced.overlaps(change->range)) on_unannounced_unmap_();
      dispatcher_.post_counted(*change);
    }
    ++reads_;
    dispatcher_.try_empty_inbox();
  }
  lost_ = true;
  dispatcher_.post({kAllAddresses, Effect::unmap});
}

// The wait is short, as the reader waits for nothing while its count is odd.
void UserfaultfdSource::await_counted_changes() const noexcept {
  const unsigned reads = reads_;
  if (reads % 2 == 0) return;
  for (Backoff backoff; reads_ == reads;) backoff.pause();
}

bool UserfaultfdSource::await_events() const noexcept {
  for (Backoff backoff; !lost_ && userfaultfd_.event_in_flight(); backoff.pause()) {
    if (backoff.long_wait()) return false;
  }
  return true;
}

}  // namespace pindown::detail
