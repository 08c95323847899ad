#include "api/watch_list.hpp"

#include "config/settings.hpp"
#include "recycle/recycling.hpp"
#include "recycle/registered_marks.hpp"

namespace pindown::detail {

WatchList::WatchList(uint64_t* counter, const pindown_options* options) : counter_(counter) {
  require(counter, "the counter");
  if (reinterpret_cast<uintptr_t>(counter) % sizeof(uint64_t) != 0)
    fail(EINVAL, "the counter is not aligned");
  subscription_ =
      subscribe(SubscriptionOptions::from(read_settings(options, kMonitor | kKeepShared), counter));
  start_recycling();
}

WatchList::~WatchList() {
  if (on_destroy) on_destroy();
  while (IntervalNode* node = tree_.first_overlap(kAllAddresses)) end(static_cast<Watch&>(*node));
}

WatchList::Lock WatchList::enter() {
  if (inherited()) fail(ECHILD, "the monitor is the parent process's, so create a new one");
  Lock lock(mutex_);
  subscription_->drain(*this);
  return lock;
}

void WatchList::on_change(Range range) noexcept {
  tree_.for_each_overlap(range, [&](IntervalNode& node) {
    auto& watch = static_cast<Watch&>(node);
    if (watch.changed.empty()) note_end_by_change(watch.range(), range);
    watch.changed = watch.changed.hull(range.intersection(watch.range()));
    if (watch.named() && !watch.queued()) queue_.push_back(watch);
  });
  signal_queue();
}

WatchList::Watch& WatchList::begin(Range range, Sharing sharing) {
  auto watch = std::make_unique<Watch>();
  watch->begin = range.begin;
  watch->end = range.end;
  const auto cookie = reinterpret_cast<uintptr_t>(watch.get());
  if (const Refusal* refusal = subscription_->watch(range, cookie, sharing)) {
    if (sharing == Sharing::probed) subscription_->unwatch(range, cookie);  // a part may have been accepted
    throw RefusedWatch(*refusal, range);
  }
  registered_marks.add(range);
  note_missed_request(range);
  tree_.insert(*watch);
  return *watch.release();
}

void WatchList::name(Watch& watch, uint64_t cookie) {
  watch.cookie = cookie;
  // An old holder of the cookie is a region that was deregistered behind our back.
  if (const auto old = cookies_.find(cookie); old != cookies_.end()) end(*old);
  cookies_.insert(watch);
  if (watch.changed.empty()) return;
  queue_.push_back(watch);
  signal_queue();
  move_counter();
}

void WatchList::end(Watch& watch) noexcept {
  if (watch.named()) cookies_.erase(cookies_.iterator_to(watch));
  if (watch.queued()) queue_.erase(queue_.iterator_to(watch));
  tree_.erase(watch);
  subscription_->unwatch(watch.range(), reinterpret_cast<uintptr_t>(&watch));
  delete &watch;
  signal_queue();
}

bool WatchList::watch(Range range, uint64_t cookie, Sharing sharing) {
  const Lock lock = enter();
  if (cookies_.count(cookie) != 0) fail(EEXIST, "the cookie ", cookie, " is in use");
  name(begin(range, sharing), cookie);
  return sharing == Sharing::probed && subscription_->probes_within(range);
}

void WatchList::watch_while(Range range, const std::function<uint64_t()>& pin) {
  Lock lock = enter();
  Watch& watch = begin(range, Sharing::refused);
  lock.unlock();
  try {
    const uint64_t cookie = pin();
    lock.lock();
    name(watch, cookie);
  } catch (...) {
    lock.lock();
    end(watch);
    throw;
  }
}

bool WatchList::unwatch(uint64_t cookie) {
  const Lock lock = enter();
  const auto found = cookies_.find(cookie);
  if (found == cookies_.end()) return false;
  end(*found);
  return true;
}

size_t WatchList::get(std::span<pindown_notification> notifications) {
  const bool settled = inherited() || subscription_->probe({});
  const Lock lock = enter();
  size_t filled = 0;
  for (; filled < notifications.size() && !queue_.empty(); ++filled) {
    Watch& watch = queue_.front();
    notifications[filled] = {watch.cookie, watch.changed.pointer(), watch.changed.size()};
    end(watch);
  }
  // A read-modify-write, for the barrier, even if it adds nothing.
  __atomic_add_fetch(counter_, settled && queue_.empty() ? 0 : 1, __ATOMIC_SEQ_CST);
  return filled;
}

uint64_t WatchList::count(Range range) noexcept {
  if (!inherited() && !subscription_->probe(range)) move_counter();
  return __atomic_load_n(counter_, __ATOMIC_ACQUIRE);
}

void WatchList::probe(Range range) {
  if (inherited()) enter();  // which throws
  count(range);
}

int WatchList::descriptor() {
  const Lock lock = enter();
  const int fd = wake_.open(*subscription_);
  subscription_->drain(*this);
  return fd;
}

pindown_monitor_kind WatchList::kind() {
  enter();
  return subscription_->kind();
}

}  // namespace pindown::detail
