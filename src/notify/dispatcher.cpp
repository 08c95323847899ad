#include "notify/dispatcher.hpp"

#include <sys/mman.h>

#include "base/error.hpp"

namespace pindown::detail {
namespace {

// To end a watch, the kernel walks the mapping's page tables. Up to this size that costs about what a pin of
// one page does.
constexpr size_t kCheapToUnwatch = size_t{256} << 10;

// GPU runtimes reserve the addresses of device memory with mappings that allow no access. If the protection
// is not known, this touches the page as a pin would. A read alone could cost it a transparent huge page.
bool is_accessible(const Mapping& mapping, uintptr_t page) {
  if (mapping.protection) return (*mapping.protection & (PROT_READ | PROT_WRITE)) != 0;
  return (mapping.backing == Backing::anonymous && raw_syscall(SYS_madvise, page, 1, kPopulateWrite) == 0) ||
         is_readable(page);
}

// The parts of a mapping join again only if it was written before it was split. A page that is resident may
// only have been read, so this asks for it to be writable, which changes no byte.
bool can_be_split_and_joined(uintptr_t page) {
  unsigned char resident = 0;
  return raw_syscall(SYS_mincore, page, 1, &resident) == 0 && (resident & 1) != 0 &&
         raw_syscall(SYS_madvise, page, 1, kPopulateWrite) == 0;
}

bool has_enough_without_watches(const EventQueue& queue, const Mapping& mapping, Allowed allowed) {
  return std::ranges::any_of(queue.sources, [&](const EventSource* source) {
    return source->suffices_for(mapping, allowed == Allowed::all_shared);
  });
}

}  // namespace

Dispatcher::Dispatcher() : unlocked_(*static_cast<Unlocked*>(map_pages_wiped_on_fork(sizeof(Unlocked)))) {
  unlocked_.alive = true;
}

Dispatcher::~Dispatcher() { munmap(&unlocked_, sizeof(Unlocked)); }

std::unique_ptr<EventQueue> Dispatcher::open_queue(const EventSources& sources, uint64_t* mirror,
                                                   bool skips_single_use) {
  auto queue = std::make_unique<EventQueue>(pieces_, sources);
  if (skips_single_use) queue->single_use.emplace();
  Lock lock(lock_);
  const int error = sources.empty() ? 0 : mappings_.open();
  if (error == 0) queue->counter = unlocked_.counters.allocate(mirror);
  if (queue->counter != nullptr) {
    for (EventSource* source : sources) {
      if (std::ranges::count(sources_, source) == 0) sources_.push_back(source);
    }
    queues_.push_back(*queue);
    return queue;
  }
  if (queues_.empty()) mappings_.close();
  lock.unlock();
  if (error != 0) fail_errno(error, "cannot open /proc/thread-self/maps (mount /proc)");
  if (!unlocked_.counters.full()) fail_to_map(page_size());
  fail(EMFILE, "a process can have ", CounterTable::kCapacity, " caches and monitors at most");
}

void Dispatcher::close_queue(std::unique_ptr<EventQueue> queue) noexcept {
  const Lock lock(lock_);
  catch_up();
  queue->watched.for_each_overlap(kAllAddresses, [&](Range piece) { drop_watch(*queue, piece, SIZE_MAX); });
  queue->promised.clear();
  queue->lasting.clear();
  queue->changed.clear();
  queues_.erase(queues_.iterator_to(*queue));
  unlocked_.counters.free(*queue->counter);
  if (queues_.empty()) mappings_.close();
}

const Refusal* Dispatcher::watch(EventQueue& queue, Range range, Allowed allowed) noexcept {
  for (EventSource* source : queue.sources) {
    if (const Refusal* refusal = source->prepare()) return refusal;
  }
  Lock lock(lock_);
  catch_up();
  if (queue.single_use && queue.single_use->note_miss(range) && !queue.promised.overlaps(range))
    return &kSingleUse;
  if (raw_discards_.overlap(range)) {
    raw_discards_.await_unlocking(lock, range);
    catch_up();
    if (raw_discards_.overlap(range)) return &kChanging;
  }
  // A hook that is not in this snapshot has finished, or will deliver its change after we unlock.
  const InFlight::Snapshot changing(unlocked_.in_flight);
  if (changing.overlaps(range)) return &kChanging;
  for (Range left = range; (left.begin = queue.watched.first_gap(left)) < left.end;) {
    if (const Refusal* refusal = watch_mapping(queue, left, allowed, changing)) return refusal;
  }
  const Probing before = probing();
  exposure_.note_watch(range);
  if (probing() != before) increment_all_counters();
  return nullptr;
}

// The promise is recorded first, so an unmap during the call ends it.
const Refusal* Dispatcher::accept_promise(EventQueue& queue, Range range) noexcept {
  if (!with_lock([&](Mappings&) { return queue.lasting.add(range) && queue.promised.add(range); }))
    return &kNoMemory;
  const Refusal* refusal = watch(queue, range, Allowed::nothing_shared);
  if (refusal != nullptr) with_lock([&](Mappings&) { queue.receive({range, Effect::unknown}); });
  return refusal;
}

// Watches the mapping in which `wanted` begins. Watching only a part would split the mapping, and the
// program's own mremap would then fail.
const Refusal* Dispatcher::watch_mapping(EventQueue& queue, Range wanted, Allowed allowed,
                                         const InFlight::Snapshot& changing) noexcept {
  Range bounds =
      allowed != Allowed::all_shared ? queue.promised.first_overlap(pages_of(wanted.begin, 1)) : Range();
  if (!bounds.empty()) allowed = Allowed::all_shared;
  if (bounds.empty()) bounds = kAllAddresses;
  std::optional<Mapping> mapping = mappings_.covering(wanted);
  if (const Refusal* refusal = check(queue, mapping, allowed)) return refusal;
  if (mapping->protection && !is_accessible(*mapping, wanted.begin)) return &kSpecial;
  Range whole = changing.unchanging_part(mapping->range, wanted.begin);
  if (queue.needs_watches()) {
    if (!mappings_.room_for_a_watch()) return &kTooManyWatches;
    for (EventSource* source : queue.sources) {
      const Refusal* refusal =
          source->watch(whole, mapping->backing != Backing::anonymous && !mapping->joinable);
      if (refusal == &kWrongKind && mapping->backing == Backing::anonymous) return &kChanging;
      if (refusal == &kWrongKind && has_enough_without_watches(queue, *mapping, allowed)) continue;
      if (refusal != nullptr) return refusal;
    }
    if (!wanted.contains(whole)) {
      // Beyond the caller's own pages, a raw call may have unmapped a part just before the watch.
      mapping = mappings_.covering({wanted.begin, whole.end});
      if (const Refusal* refusal = check(queue, mapping, allowed)) return refusal;
      whole = whole.intersection(mapping->range);
    }
  }
  // Only now is it safe to touch the page, which might have been another userfaultfd's to fill.
  if (!is_accessible(*mapping, wanted.begin)) return &kSpecial;
  if (queue.needs_watches()) purged_.forget(whole);
  if (allowed == Allowed::watched_files && mapping->backing != Backing::anonymous) queue.lasting.add(whole);
  return queue.watched.replace(whole.intersection(bounds)) ? nullptr : &kNoMemory;
}

// Truncating a loaded object would crash the program anyway, so its data counts as private.
const Refusal* Dispatcher::check(const EventQueue& queue, std::optional<Mapping>& mapping,
                                 Allowed allowed) noexcept {
  if (!mapping) return &kUnmapped;
  if (mapping->backing == Backing::anonymous) return nullptr;
  if (mapping->backing == Backing::special) return &kSpecial;
  if (mapping->backing == Backing::segment) {  // shmdt has no event
    if (!has_enough_without_watches(queue, *mapping, allowed)) return &kSegment;
    watches_segments_ = true;
  }
  if (allowed == Allowed::all_shared || mappings_.is_of_loaded_object(*mapping)) return nullptr;
  const auto follows = [&](EventSource* source) { return source->follow_file(*mapping, mappings_); };
  if (allowed != Allowed::watched_files || std::ranges::none_of(queue.sources, follows)) return &kShared;
  mapping->joinable = true;  // as on every file system that is followed
  return nullptr;
}

// A larger mapping stays watched until it is unmapped, or until the range is all of it.
void Dispatcher::unwatch(EventQueue& queue, Range range, const Subscriber& subscriber) noexcept {
  const size_t largest = range == kAllAddresses ? kCheapToUnwatch : kCheapToUnwatch + range.size();
  const Lock lock(lock_);
  catch_up();
  queue.watched.for_each_overlap(range, [&](Range piece) {
    if (piece.size() <= largest && !queue.lasting.overlaps(piece) && !subscriber.needs(piece))
      drop_watch(queue, piece, largest);
  });
}

// A source's watch ends by whole mappings as they are now: one may have grown, or joined another.
void Dispatcher::drop_watch(EventQueue& queue, Range piece, size_t largest) noexcept {
  queue.watched.erase(piece);
  while (queue.needs_watches() && !piece.empty()) {
    const std::optional<Mapping> mapping = mappings_.covering(piece);
    if (!mapping) return;
    for (EventSource* source : queue.sources) {
      const Range whole = source->watched_with(mapping->range);
      const auto relies_on_it = [&](const EventQueue& other) {
        return other.uses(source) && other.watched.overlaps(whole);
      };
      if (whole.size() <= largest && std::none_of(queues_.begin(), queues_.end(), relies_on_it))
        source->unwatch(whole);
    }
    piece.begin = mapping->range.end;
  }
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

bool Dispatcher::exposed(Range range) noexcept {
  const Lock lock(lock_);
  return exposure_.exposed(range);
}

Dispatcher::Lock Dispatcher::lock_for_hook() noexcept {
  if (!lock_.try_lock_patiently()) return {};
  catch_up();
  return {lock_, std::adopt_lock};
}

// With the range unwatched, the call does not wait for the reader, and mremap finds its mapping whole.
void Dispatcher::before_change(const Change& change) noexcept {
  const Lock lock = lock_for_hook();
  if (!lock) return post(change);
  const bool discards = change.effect == Effect::discard;
  if (discards && forks_ != 0) return deliver(change);
  if (discards) consider_leaving_unwatched(change.range);
  for (EventSource* source : sources_) source->unwatch(change.range);
  deliver(change);
}

void Dispatcher::end_call(InFlight::Ticket ticket, const Change& change, bool still_mapped) noexcept {
  const Lock lock = still_mapped ? lock_for_hook() : Lock();
  if (!lock && change.effect == Effect::discard) post({change.range, Effect::unknown});
  unlocked_.in_flight.leave(ticket);
  if (!lock || (change.effect == Effect::discard && purged_.contain(change.range))) return;
  for (EventQueue& queue : queues_) {
    if (change.effect == Effect::discard) watch_again(queue, change.range);
  }
  keep_joined(change.range);
}

// Files are slow to watch again, and a promise would end with the watch.
void Dispatcher::consider_leaving_unwatched(Range discarded) noexcept {
  for (const EventQueue& queue : queues_) {
    if (queue.lasting.overlaps(discarded)) return;
  }
  if (!has_watch_in(discarded) || !purged_.has_room_for(discarded) ||
      !mappings_.anonymous_mapping(discarded).contains(discarded) ||
      !can_be_split_and_joined(discarded.begin) || !purged_.add(discarded))
    return;
  for (EventQueue& queue : queues_) queue.receive({discarded, Effect::unknown});
}

// What cannot be watched again leaves the queue's watched ranges.
void Dispatcher::watch_again(EventQueue& queue, Range discarded) noexcept {
  const InFlight::Snapshot changing(unlocked_.in_flight);
  queue.watched.for_each_overlap(discarded, [&](Range piece) {
    piece = piece.intersection(discarded);
    const auto refuses = [&](EventSource* source) {
      const Refusal* refusal = source->watch(piece, false);
      return refusal != nullptr && refusal != &kWrongKind;  // which never had that source's watch
    };
    if (changing.overlaps(piece) || std::ranges::any_of(queue.sources, refuses))
      queue.receive({piece, Effect::unknown});
  });
}

void Dispatcher::before_map(Range range) noexcept {
  const Lock lock = lock_for_hook();
  if (!lock) return;
  for (EventSource* source : sources_) source->prepare_gap(range, mappings_, unlocked_.in_flight);
  forget_rejoined();
}

// Whatever had the range is gone. If that is news, a raw unmap has freed it and is yet to be reported.
void Dispatcher::after_map(Range range, bool rounded_up, int shared_file) noexcept {
  const Lock lock = lock_for_hook();
  if (!lock) return post({{range.begin, rounded_up ? UINTPTR_MAX : range.end}, Effect::unmap});
  if (const std::optional<Mapping> mapping = rounded_up ? mappings_.covering(range) : std::nullopt)
    range = range.hull(mapping->range);
  for (const EventSource* source : sources_) source->await_unmap_of(range);
  catch_up();
  deliver({range, Effect::unmap});
  exposure_.note_hooked_map(range);
  for (EventQueue& queue : queues_) {
    if (queue.single_use) queue.single_use->note_map(range);
  }
  for (EventSource* source : sources_) {
    if (shared_file >= 0) source->note_shared_map(range, shared_file);
  }
  keep_joined(range);
}

Range Dispatcher::segment_at(uintptr_t address) noexcept {
  if (!watches_segments_) return {};
  const Lock lock = lock_for_hook();
  return lock ? mappings_.segment_at(address) : Range{address, UINTPTR_MAX};
}

void Dispatcher::before_flags_change(Range range) noexcept {
  if (const Lock lock = lock_for_hook()) keep_joined(range);
}

void Dispatcher::after_write_protection(Range range) noexcept {
  const Lock lock = lock_for_hook();
  if (!lock) return post({range, Effect::discard});
  deliver({range, Effect::discard});
}

// From now a discard keeps its watch, and waits for the reader. Those that have lifted one get a moment to
// end.
void Dispatcher::before_fork() noexcept {
  ++forks_;
  for (Backoff backoff; InFlight::Snapshot(unlocked_.in_flight).overlaps(kAllAddresses); backoff.pause()) {
    if (backoff.slept(std::chrono::milliseconds(5))) break;
  }
  const Lock lock = lock_for_hook();
  if (!lock) return;
  purged_.for_each([this](Range range) { keep_joined(range); });
  purged_.forget(kAllAddresses);
}

void Dispatcher::keep_joined(Range range) noexcept {
  for (EventSource* source : sources_) source->keep_joined(range, mappings_, unlocked_.in_flight);
  forget_rejoined();
}

void Dispatcher::forget_rejoined() noexcept {
  purged_.forget_if([this](Range piece) { return has_watch_in(piece); });
}

bool Dispatcher::has_watch_in(Range range) const noexcept {
  return std::ranges::any_of(sources_,
                             [&](const EventSource* source) { return source->has_watch_in(range); });
}

void Dispatcher::post(const Change& change) noexcept {
  post_counted(change);
  increment_all_counters();
}

void Dispatcher::empty_inbox() noexcept {
  if (!(unlocked_.inbox.half_full() ? lock_.try_lock_patiently() : lock_.try_lock())) return;
  const Lock lock(lock_, std::adopt_lock);
  unlocked_.inbox.drain([this](const Change& change) { deliver(change); });
}

void Dispatcher::set_hooks_reporting(bool reporting, std::span<const Range> safe) noexcept {
  const Lock lock(lock_);
  catch_up();
  exposure_.set_hooks_reporting(reporting);
  for (const Range range : safe) exposure_.note_hooked_map(range);
}

void Dispatcher::probe_always() noexcept {
  const Lock lock(lock_);
  exposure_.raise(Probing::always);
  increment_all_counters();
}

void Dispatcher::end_watches(EventSource& source) noexcept {
  const Lock lock(lock_);
  catch_up();
  source.unwatch(kAllAddresses);
  for (EventQueue& queue : queues_) {
    if (queue.uses(&source)) queue.receive({kAllAddresses, Effect::unknown});
  }
  if (!queues_.empty()) mappings_.open();  // a program that took one descriptor may have taken this one too
}

// Delivers every change that has moved a counter so far.
void Dispatcher::catch_up() noexcept {
  for (const EventSource* source : sources_) source->await_counted_changes();
  unlocked_.inbox.drain([this](const Change& change) { deliver(change); });
}

void Dispatcher::deliver(const Change& change) noexcept {
  exposure_.note(change);
  if (change.effect == Effect::unmap) purged_.forget(change.range);
  if (change.raw && (change.effect == Effect::discard || change.effect == Effect::unknown))
    raw_discards_.add(change.range);
  for (EventSource* source : sources_) source->note(change);
  for (EventQueue& queue : queues_) queue.receive(change);
}

}  // namespace pindown::detail
