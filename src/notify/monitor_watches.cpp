// The monitor's calls for views: which mappings are watched, and for whom.
#include <mutex>

#include "base/error.hpp"
#include "notify/monitor.hpp"

namespace pindown::detail {
namespace {

const Refusal* check(const std::optional<Mapping>& mapping, uintptr_t address, Backing allowed) {
  if (!mapping || mapping->range.begin > address) return &kUnmapped;
  if (mapping->backing == Backing::special) return &kSpecial;
  return mapping->backing > allowed ? &kShared : nullptr;
}

}  // namespace

std::unique_ptr<View> Monitor::open_view(bool through_kernel, bool through_hooks, uint64_t* mirror) {
  auto view = std::make_unique<View>(pieces_, through_kernel, through_hooks);
  {
    const std::lock_guard locked(lock_);
    view->bell = unlocked_.bells.take(mirror);
    if (view->bell != nullptr) views_.push_back(*view);
  }
  if (view->bell == nullptr)
    fail(EMFILE, "a process can have ", Bells::kMost, " caches and monitors at most");
  return view;
}

void Monitor::close_view(std::unique_ptr<View> view) noexcept {
  const std::lock_guard locked(lock_);
  await_reader();
  empty_inbox();
  view->watched.for_each_overlap(kAllAddresses, [&](Range piece) { drop_watch(*view, piece); });
  views_.erase(views_.iterator_to(*view));
  unlocked_.bells.give(*view->bell);
}

const Refusal* Monitor::watch(View& view, Range range, Backing allowed) noexcept {
  if (view.through_hooks && !hooks_intact() && !take_hooks_back()) return &kMonitorLost;
  const std::lock_guard locked(lock_);
  if (view.through_kernel && userfaultfd_lost_) return &kMonitorLost;
  await_reader();
  empty_inbox();
  // A hook that is not in this snapshot has finished, or will deliver its change after we unlock.
  const InFlight::Snapshot changing(unlocked_.in_flight);
  if (changing.overlaps(range)) return &kChanging;
  for (Range left = range; (left.begin = view.watched.first_gap(left)) < left.end;) {
    if (const Refusal* refusal = watch_mapping(view, left.begin, range, allowed, changing)) return refusal;
    if (view.watched.first_gap(left) == left.begin) return &kNoMemory;
  }
  return nullptr;
}

// Watching part of a mapping would split it, and the program's own mremap would then fail.
const Refusal* Monitor::watch_mapping(View& view, uintptr_t address, Range request, Backing allowed,
                                      const InFlight::Snapshot& changing) noexcept {
  std::optional<Mapping> mapping = mappings_->at_or_after(address);
  if (const Refusal* refusal = check(mapping, address, allowed)) return refusal;
  Range whole = mapping->range;
  if (view.through_kernel) {
    if (!room_for_a_mapping()) return &kTooManyWatches;
    if (!userfaultfd_->watch(whole)) return &kUnwatchable;
    if (!request.contains(whole)) {
      // Beyond the caller's own pages, another thread may have unmapped a part just before the watch.
      mapping = mappings_->at_or_after(address);
      if (const Refusal* refusal = check(mapping, address, allowed)) return refusal;
      whole = whole.intersection(mapping->range);
    }
  }
  changing.for_each_overlap(whole, [&](Range other) {
    whole = other.begin > address ? Range{whole.begin, std::min(whole.end, other.begin)}
                                  : Range{std::max(whole.begin, other.end), whole.end};
  });
  view.watched.insert(whole);
  return nullptr;
}

// The kernel does not join a new mapping to a watched neighbour, so watches can raise the count of
// mappings. They stop at half the limit, which leaves the rest to the program.
bool Monitor::room_for_a_mapping() noexcept {
  constexpr size_t kLeastBetweenCounts = 1024;
  if (--watches_before_recount_ == 0) {
    const size_t room = max_mappings_ / 2 - std::min(mappings_->count(), max_mappings_ / 2);
    crowded_ = room == 0;
    watches_before_recount_ = std::max(room / 2, kLeastBetweenCounts);
  }
  return !crowded_;
}

void Monitor::unwatch(View& view, Range range, const Subscriber& subscriber) noexcept {
  const std::lock_guard locked(lock_);
  await_reader();
  empty_inbox();
  view.watched.for_each_overlap(range, [&](Range piece) {
    if (!subscriber.needs(piece)) drop_watch(view, piece);
  });
}

// The kernel's watch ends by whole mappings as they are now: one may have grown, or joined another.
void Monitor::drop_watch(View& view, Range piece) noexcept {
  view.watched.erase(piece);
  if (!view.through_kernel || userfaultfd_lost_) return;
  while (!piece.empty()) {
    const std::optional<Mapping> mapping = mappings_->at_or_after(piece.begin);
    if (!mapping || !mapping->range.overlaps(piece)) return;
    const auto uses = [&](const View& other) {
      return other.through_kernel && other.watched.overlaps(mapping->range);
    };
    if (std::none_of(views_.begin(), views_.end(), uses)) userfaultfd_->unwatch(mapping->range);
    piece.begin = mapping->range.end;
  }
}

ChangeList& Monitor::take_changes(View& view) noexcept {
  view.bell->quiet();
  await_reader();
  const std::lock_guard locked(lock_);
  empty_inbox();
  return view.lists[std::exchange(view.filling, 1 - view.filling)];
}

}  // namespace pindown::detail
