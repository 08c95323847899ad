#include "notify/dispatcher.hpp"

#include <sys/mman.h>

#include <mutex>

#include "base/error.hpp"

namespace pindown::detail {
namespace {

const Refusal* check(const std::optional<Mapping>& mapping, uintptr_t address, Backing allowed) {
  if (!mapping || mapping->range.begin > address) return &kUnmapped;
  if (mapping->backing == Backing::special) return &kSpecial;
  return mapping->backing > allowed ? &kShared : nullptr;
}

bool needs_watches(const EventQueue& queue) {
  return std::ranges::any_of(queue.sources, &EventSource::needs_watches);
}

}  // namespace

Dispatcher::Dispatcher() : unlocked_(*static_cast<Unlocked*>(map_pages_wiped_on_fork(sizeof(Unlocked)))) {
  unlocked_.alive = true;
}

Dispatcher::~Dispatcher() { munmap(&unlocked_, sizeof(Unlocked)); }

void Dispatcher::close_descriptors() noexcept {
  if (mappings_) mappings_->close();
}

std::unique_ptr<EventQueue> Dispatcher::open_queue(const EventSources& sources, uint64_t* mirror) {
  auto queue = std::make_unique<EventQueue>(pieces_, sources);
  std::unique_lock locked(lock_);
  if (!mappings_ && !sources.empty()) {
    locked.unlock();
    Mappings opened;
    locked.lock();
    if (!mappings_) mappings_ = std::move(opened);
  }
  for (EventSource* source : sources) {
    if (std::ranges::count(sources_, source) == 0) sources_.push_back(source);
  }
  queue->counter = unlocked_.counters.allocate(mirror);
  if (queue->counter != nullptr) queues_.push_back(*queue);
  locked.unlock();
  if (queue->counter == nullptr && !unlocked_.counters.full()) fail_to_map(page_size());
  if (queue->counter == nullptr)
    fail(EMFILE, "a process can have ", CounterTable::kCapacity, " caches and monitors at most");
  return queue;
}

void Dispatcher::close_queue(std::unique_ptr<EventQueue> queue) noexcept {
  const std::lock_guard locked(lock_);
  catch_up();
  queue->watched.for_each_overlap(kAllAddresses, [&](Range piece) { drop_watch(*queue, piece); });
  queues_.erase(queues_.iterator_to(*queue));
  unlocked_.counters.free(*queue->counter);
}

const Refusal* Dispatcher::watch(EventQueue& queue, Range range, Backing allowed) noexcept {
  for (EventSource* source : queue.sources) {
    if (const Refusal* refusal = source->prepare()) return refusal;
  }
  const std::lock_guard locked(lock_);
  catch_up();
  // A hook that is not in this snapshot has finished, or will deliver its change after we unlock.
  const InFlight::Snapshot changing(unlocked_.in_flight);
  if (changing.overlaps(range)) return &kChanging;
  for (Range left = range; (left.begin = queue.watched.first_gap(left)) < left.end;) {
    if (const Refusal* refusal = watch_mapping(queue, left.begin, range, allowed, changing)) return refusal;
    if (queue.watched.first_gap(left) == left.begin) return &kNoMemory;
  }
  return nullptr;
}

// Watching part of a mapping would split it, and the program's own mremap would then fail.
const Refusal* Dispatcher::watch_mapping(EventQueue& queue, uintptr_t address, Range request, Backing allowed,
                                         const InFlight::Snapshot& changing) noexcept {
  std::optional<Mapping> mapping = mappings_->at_or_after(address);
  if (const Refusal* refusal = check(mapping, address, allowed)) return refusal;
  Range whole = mapping->range;
  if (needs_watches(queue) && !mappings_->room_for_a_watch()) return &kTooManyWatches;
  for (EventSource* source : queue.sources) {
    if (const Refusal* refusal = source->watch(whole)) return refusal;
  }
  if (needs_watches(queue) && !request.contains(whole)) {
    // Beyond the caller's own pages, another thread may have unmapped a part just before the watch.
    mapping = mappings_->at_or_after(address);
    if (const Refusal* refusal = check(mapping, address, allowed)) return refusal;
    whole = whole.intersection(mapping->range);
  }
  changing.for_each_overlap(whole, [&](Range other) {
    whole = other.begin > address ? Range{whole.begin, std::min(whole.end, other.begin)}
                                  : Range{std::max(whole.begin, other.end), whole.end};
  });
  queue.watched.insert(whole);
  return nullptr;
}

void Dispatcher::unwatch(EventQueue& queue, Range range, const Subscriber& subscriber) noexcept {
  const std::lock_guard locked(lock_);
  catch_up();
  queue.watched.for_each_overlap(range, [&](Range piece) {
    if (!subscriber.needs(piece)) drop_watch(queue, piece);
  });
}

// A source's watch ends by whole mappings as they are now: one may have grown, or joined another.
void Dispatcher::drop_watch(EventQueue& queue, Range piece) noexcept {
  queue.watched.erase(piece);
  while (needs_watches(queue) && !piece.empty()) {
    const std::optional<Mapping> mapping = mappings_->at_or_after(piece.begin);
    if (!mapping || !mapping->range.overlaps(piece)) return;
    for (EventSource* source : queue.sources) {
      const auto relies_on_it = [&](const EventQueue& other) {
        return other.uses(source) && other.watched.overlaps(mapping->range);
      };
      if (source->needs_watches() && std::none_of(queues_.begin(), queues_.end(), relies_on_it))
        source->unwatch(mapping->range);
    }
    piece.begin = mapping->range.end;
  }
}

ChangeList& Dispatcher::take_changes(EventQueue& queue) noexcept {
  queue.counter->clear_eventfd();
  const std::lock_guard locked(lock_);
  catch_up();
  return queue.lists[std::exchange(queue.filling, 1 - queue.filling)];
}

InFlight::Ticket Dispatcher::begin_change(Change change) noexcept {
  if (inherited()) return 0;
  const InFlight::Ticket ticket = unlocked_.in_flight.enter(change);
  if (!lock_.try_lock_patiently()) {
    post(change);
    return ticket;
  }
  const std::lock_guard locked(lock_, std::adopt_lock);
  catch_up();
  // Once unwatched, the call need not wait for an event to be read, and mremap finds its mapping whole.
  for (const EventQueue& queue : queues_) {
    if (change.effect != Effect::unmap) break;
    queue.watched.for_each_overlap(change.range, [&](Range piece) {
      for (EventSource* source : queue.sources) source->unwatch(piece.intersection(change.range));
    });
  }
  deliver(change);
  return ticket;
}

void Dispatcher::end_change(InFlight::Ticket ticket) noexcept {
  if (!inherited()) unlocked_.in_flight.leave(ticket);
}

void Dispatcher::post(Change change) noexcept {
  if (inherited()) return;
  post_counted(change);
  increment_all_counters();
}

void Dispatcher::try_empty_inbox() noexcept {
  if (const std::unique_lock locked(lock_, std::try_to_lock); locked)
    unlocked_.inbox.drain([this](Change change) { deliver(change); });
}

// Delivers every change that has moved a counter so far.
void Dispatcher::catch_up() noexcept {
  for (const EventSource* source : sources_) source->await_counted_changes();
  unlocked_.inbox.drain([this](Change change) { deliver(change); });
}

void Dispatcher::deliver(Change change) noexcept {
  for (EventQueue& queue : queues_) {
    if (!queue.watched.overlaps(change.range)) continue;
    queue.lists[queue.filling].push(change.range);
    queue.counter->increment();
    if (change.effect == Effect::unmap) queue.watched.erase(change.range);
  }
}

}  // namespace pindown::detail
