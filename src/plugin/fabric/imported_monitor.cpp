#include "plugin/fabric/imported_monitor.hpp"

#include <rdma/fi_errno.h>

#include <utility>

#include "plugin/job/chores.hpp"

namespace pindown::fabric {

using detail::Range;

ImportedMonitor::ImportedMonitor(Importer importer)
    : fi_ops_mem_monitor{sizeof(fi_ops_mem_monitor),
                         [](fid_mem_monitor* handle) {
                           of(handle).begin();
                           return 0;
                         },
                         [](fid_mem_monitor* handle) { of(handle).end_every_entry(); },
                         [](fid_mem_monitor* handle, const void* at, size_t length) {
                           return of(handle).subscribe(bytes_of(at, length));
                         },
                         [](fid_mem_monitor* handle, const void* at, size_t length) {
                           of(handle).unsubscribe(bytes_of(at, length));
                         },
                         [](fid_mem_monitor* handle, const void* at, size_t length) {
                           return of(handle).valid(bytes_of(at, length));
                         }},
      importer_(std::move(importer)) {}

// libfabric is told of freed memory even if the program makes no call, as its own monitors would tell it.
void ImportedMonitor::begin() noexcept {
  has_begun_ = true;
  job::note_way(importer_.name, "import");
  job::start_chore(this, [](void* owner) {
    auto& self = *static_cast<ImportedMonitor*>(owner);
    const std::lock_guard locked(self.mutex_);
    if (!self.watches_.empty()) self.catch_up({});
  });
}

void ImportedMonitor::catch_up(Range bytes) noexcept {
  if (monitor_.count_for(bytes) == count_) return;
  count_ = monitor_.fetch([this](const pindown_notification& change) {
    condemn(*reinterpret_cast<Watches::value_type*>(change.cookie));
  });
}

// With no thread to spare, the range stays refused, which is safe.
void ImportedMonitor::condemn(Watches::value_type& watch) noexcept try {
  live_.remove(bytes_of(watch.first));
  watch.second.state = Watch::State::dead;
  ++dead_;
  if (std::exchange(dropper_is_idle_, false)) changed_.notify_one();
  if (!dropper_ && !stopping_) dropper_ = std::make_unique<Dropper>(*this);
} catch (const std::exception&) {
}

// libfabric does not say how much of an entry a transfer uses, so all of it is probed. A large one in shared
// memory may be a whole window. It is given up once, and comes back only if transfers are really that large.
bool ImportedMonitor::is_too_dear_to_probe(Range bytes) noexcept {
  constexpr size_t kCheap = size_t{4} << 20;
  if (bytes.size() <= kCheap || !monitor_.may_be_shared(bytes) || std::ranges::count(given_up_, bytes) != 0)
    return false;
  given_up_[next_given_up_++ % given_up_.size()] = bytes;
  return true;
}

// A change takes its range off the live ones before `count_` catches up with the counter.
bool ImportedMonitor::valid(Range bytes) noexcept {
  if (live_.contains(bytes) && monitor_.count_for(bytes) == count_ && live_.contains(bytes)) {
    hits_.add(bytes.size());
    return true;
  }
  const std::lock_guard locked(mutex_);
  const auto found = watches_.find({bytes.begin, bytes.end});
  if (found == watches_.end()) return false;
  if (found->second.state == Watch::State::live && is_too_dear_to_probe(bytes)) {
    monitor_.unwatch(&*found);
    condemn(*found);
  }
  catch_up(bytes);
  if (found->second.state == Watch::State::live) {
    hits_.add(bytes.size());
    found->second.used = true;
    if (!monitor_.may_be_shared(bytes)) live_.add(bytes);
    return true;
  }
  if (!importer_.unsubscribes) end_entry(found);  // libfabric now drops it, and does not say so
  return false;
}

// After a refusal, libfabric uses the registration once.
int ImportedMonitor::subscribe(Range bytes) noexcept try {
  if (!has_begun_) begin();  // in a forked child, where libfabric takes us for started
  job::count_miss(bytes.size());
  const std::lock_guard locked(mutex_);
  const char* refusal = add_entry(bytes);
  if (refusal == nullptr) return 0;
  job::count_uncached(refusal, bytes);
  return -FI_ENOSYS;
} catch (const std::bad_alloc&) {
  return -FI_ENOMEM;
}

const char* ImportedMonitor::add_entry(Range bytes) {
  if (!monitor_.start()) return "the monitor cannot start";
  catch_up(bytes);
  if (!importer_.unsubscribes && watches_.size() >= sweep_at_) sweep();
  const auto [found, is_new] = watches_.try_emplace({bytes.begin, bytes.end});
  Watch& watch = found->second;
  if (const char* refusal = is_new ? monitor_.watch(bytes, &*found) : nullptr) {
    watches_.erase(found);
    return refusal;
  }
  const bool live = watch.state == Watch::State::live;
  if (live || importer_.unsubscribes) ++watch.entries;  // which it does after a refusal too
  if (live) return nullptr;
  urgent_ = true;
  changed_.notify_one();
  return "libfabric may still have had an old entry for the range";
}

void ImportedMonitor::unsubscribe(Range bytes) noexcept {
  const std::lock_guard locked(mutex_);
  const auto found = watches_.find({bytes.begin, bytes.end});
  if (importer_.unsubscribes && found != watches_.end()) end_entry(found);
}

void ImportedMonitor::end_entry(Watches::iterator watch) noexcept {
  if (watch->second.state == Watch::State::being_dropped || --watch->second.entries != 0) return;
  if (watch->second.state == Watch::State::live) {
    live_.remove(bytes_of(watch->first));
    monitor_.unwatch(&*watch);
  } else {
    --dead_;
  }
  watches_.erase(watch);
}

// Before 2.1, libfabric evicts without a word. So ranges that have had no hit for long are given up.
void ImportedMonitor::sweep() noexcept {
  for (Watches::value_type& element : watches_) {
    live_.remove(bytes_of(element.first));  // so that its next hit marks it as used
    if (element.second.state != Watch::State::live || std::exchange(element.second.used, false)) continue;
    monitor_.unwatch(&element);
    condemn(element);
  }
  sweep_at_ = watches_.size() - dead_ + 4 * std::min<size_t>(importer_.most_entries, UINT32_MAX);
}

// It first gives the program a moment to use the range again, which ends a lone entry with no help.
void ImportedMonitor::drop_dead_entries() noexcept {
  std::unique_lock locked(mutex_);
  while (!stopping_) {
    dropper_is_idle_ = dead_ == 0;
    changed_.wait(locked, [this] { return !dropper_is_idle_ || stopping_; });
    changed_.wait_for(locked, std::chrono::milliseconds(20), [this] { return urgent_ || stopping_; });
    urgent_ = false;
    for (auto at = watches_.begin(); at != watches_.end() && dead_ != 0 && !stopping_;) {
      if (at->second.state != Watch::State::dead) {
        ++at;
        continue;
      }
      at->second.state = Watch::State::being_dropped;
      --dead_;
      const Range bytes = bytes_of(at->first);
      locked.unlock();
      importer_.notify(importer_.handle, bytes.pointer(), bytes.size());
      locked.lock();
      at = watches_.erase(at);
    }
  }
}

void ImportedMonitor::end_every_entry() noexcept {
  stop();
  const std::lock_guard locked(mutex_);
  for (Watches::value_type& element : watches_) {
    live_.remove(bytes_of(element.first));
    monitor_.unwatch(&element);
  }
  watches_.clear();
  dead_ = 0;
}

void ImportedMonitor::stop() noexcept {
  job::end_chore(this);
  std::unique_lock locked(mutex_);
  stopping_ = true;
  changed_.notify_one();
  std::unique_ptr<Dropper> ending = std::move(dropper_);
  locked.unlock();
  ending.reset();
  locked.lock();
  stopping_ = false;
}

}  // namespace pindown::fabric
