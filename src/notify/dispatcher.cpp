#include "notify/dispatcher.hpp"

#include <sys/mman.h>

#include "base/error.hpp"

namespace pindown::detail {

Dispatcher::Dispatcher() : unlocked_(*static_cast<Unlocked*>(map_pages_wiped_on_fork(sizeof(Unlocked)))) {
  unlocked_.alive = true;
}

Dispatcher::~Dispatcher() { munmap(&unlocked_, sizeof(Unlocked)); }

std::unique_ptr<EventQueue> Dispatcher::open_queue(uint64_t* mirror) {
  auto queue = std::make_unique<EventQueue>(pieces_);
  queue->counter = with_lock([&] { return unlocked_.counters.allocate(mirror); });
  if (queue->counter != nullptr) return queue;
  if (!unlocked_.counters.full()) fail_to_map(page_size());
  fail(EMFILE, "a process can have ", CounterTable::kCapacity, " caches and monitors at most");
}

void Dispatcher::close_queue(std::unique_ptr<EventQueue> queue) noexcept {
  const Lock lock = lock_and_catch_up();
  interests_.remove(*queue, kAllAddresses);
  queue->changed.clear();
  unlocked_.counters.free(*queue->counter);
}

Dispatcher::Watched Dispatcher::watch(EventQueue& queue, Range range) noexcept {
  const Lock lock = lock_and_catch_up();
  if (unfinished_.overlaps(range)) return {&kUnfinishedDiscard};
  if (!interests_.add(queue, range)) return {&kNoMemory};
  if (private_.contains(range)) return {.is_private = true};
  return {.is_promised = interests_.is_promised(queue, range)};
}

bool Dispatcher::accept_promise(EventQueue& queue, Range range) noexcept {
  return with_lock([&] { return interests_.add_promise(queue, range); });
}

// The queue's regions there lose their interest too, so they end.
void Dispatcher::withdraw_promise(EventQueue& queue, Range range) noexcept {
  const Lock lock = lock_and_catch_up();
  interests_.remove(queue, range);
  queue.changed.add(range);
  queue.counter->increment();
}

void Dispatcher::drain(EventQueue& queue, Subscriber& subscriber) noexcept {
  std::array<Range, 32> batch;
  uintptr_t cursor = 0;
  for (size_t taken = batch.size(); taken == batch.size();) {
    {
      const Lock lock(lock_);
      if (cursor == 0) catch_up();
      taken = queue.changed.take(cursor, batch);
    }
    for (const Range range : std::span(batch).first(taken)) subscriber.on_change(range);
  }
}

// The lock's holder may be a thread that a garbage collector has stopped, so this waits for it only for the
// listener's sake, or to keep the inbox from overflowing.
bool Dispatcher::report(const Change& change) noexcept {
  using std::chrono::milliseconds;
  if (change.range.empty()) return false;
  const bool is_awaited =
      change.takes_mapping() && unmap_listener_ != nullptr && unmap_listener_->may_have(change.range);
  if (lock_.try_lock_briefly() || (is_awaited && lock_.try_lock_for(milliseconds(500))) ||
      (unlocked_.inbox.is_half_full() && lock_.try_lock_for(milliseconds(5)))) {
    const Lock lock(lock_, std::adopt_lock);
    catch_up();
    const bool was_private = private_.contains(change.range);
    deliver(change);
    return was_private;
  }
  if (change.effect == Effect::allow_access || change.effect == Effect::none) return false;
  unlocked_.inbox.push(change);
  increment_all_counters();
  return false;
}

Dispatcher::Lock Dispatcher::lock_and_catch_up() noexcept {
  Lock lock(lock_);
  catch_up();
  return lock;
}

void Dispatcher::catch_up() noexcept {
  unlocked_.inbox.drain([this](const Change& change) { deliver(change); });
}

void Dispatcher::deliver(const Change& change) noexcept {
  private_.note(change);
  if (!change.takes_pages()) return;
  unseen_.note(change, interests_.notify(change));
  if (change.effect == Effect::unfinished_discard) unfinished_.add(change.range);
  if (!change.takes_mapping()) return;
  // The report of an unmap can come late, after that of a discard in the next mapping.
  hears_of_maps_ = hears_of_maps_ || change.maps();
  if (change.maps() || !hears_of_maps_) unfinished_.erase(change.range);
  if (unmap_listener_ != nullptr) unmap_listener_->on_change(change.range);
}

}  // namespace pindown::detail
