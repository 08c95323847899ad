// Our monitor, as the one that libfabric's own cache asks before each hit.
//
// libfabric names an entry only by its range, and each domain has a cache. So a changed range stays refused
// until every entry for it is gone, or one domain's new entry would make another's old one look valid. A
// thread has libfabric drop the entries that nobody comes back for, since that call deadlocks within a
// callback.
#pragma once

#include <rdma/fi_ext.h>

#include <condition_variable>
#include <map>
#include <memory>

#include "base/exit_watch.hpp"
#include "base/thread.hpp"
#include "plugin/fabric/live_ranges.hpp"
#include "plugin/job/foreign_monitor.hpp"
#include "plugin/job/record.hpp"

namespace pindown::fabric {

// It is its own table of callbacks. Thread-safe, and only the constructor throws. A forked child must make a
// new one in its place.
class ImportedMonitor : public fi_ops_mem_monitor {
 public:
  // How to reach the libfabric that has imported us.
  struct Importer {
    std::string name;
    fid_mem_monitor* handle = nullptr;
    decltype(fi_ops_mem_notify::notify) notify = nullptr;
    bool unsubscribes = false;  // it tells us of every entry's end, from 2.1
    size_t most_entries = 0;    // in one of its caches
  };
  explicit ImportedMonitor(Importer importer);
  [[nodiscard]] Importer importer() const { return importer_; }
  // That is known only once it has imported us.
  void tell_of_changes_by(decltype(Importer::notify) notify) noexcept { importer_.notify = notify; }

  // What the callbacks do. `end_every_entry` comes when libfabric's last cache has gone.
  int subscribe(detail::Range bytes) noexcept;
  void unsubscribe(detail::Range bytes) noexcept;
  bool valid(detail::Range bytes) noexcept;
  void end_every_entry() noexcept;

  // Ends our thread, so that nothing more calls libfabric.
  void stop() noexcept;

 private:
  using Key = std::pair<uintptr_t, uintptr_t>;
  struct Watch {
    enum class State : uint8_t { live, dead, being_dropped };
    State state = State::live;
    bool used = true;    // since the last sweep
    size_t entries = 0;  // libfabric's, for this range: maybe too many, never too few
  };
  using Watches = std::map<Key, Watch>;  // a cookie is the address of an element
  struct Dropper {
    explicit Dropper(ImportedMonitor& owner)
        : thread(detail::kNotifyThread, detail::Thread::Stack::usual,
                 [&owner] { owner.drop_dead_entries(); }) {}
    detail::ExitWatch exit_watch;
    detail::Thread thread;
  };

  static ImportedMonitor& of(fid_mem_monitor* handle) {
    return *static_cast<ImportedMonitor*>(handle->export_ops);
  }
  static detail::Range bytes_of(const void* address, size_t length) {
    return {reinterpret_cast<uintptr_t>(address), reinterpret_cast<uintptr_t>(address) + length};
  }

  static detail::Range bytes_of(Key key) { return {key.first, key.second}; }

  void begin() noexcept;

  // These need the lock.
  void catch_up(detail::Range bytes) noexcept;
  bool is_too_dear_to_probe(detail::Range bytes) noexcept;
  const char* add_entry(detail::Range bytes);
  void end_entry(Watches::iterator watch) noexcept;
  void condemn(Watches::value_type& watch) noexcept;
  void sweep() noexcept;

  void drop_dead_entries() noexcept;

  Importer importer_;
  std::atomic<bool> has_begun_ = false;
  job::HitCounter& hits_ = job::hit_counter();
  std::mutex mutex_;  // within libfabric's lock, and never held across a call to it
  job::ForeignMonitor monitor_;
  std::atomic<uint64_t> count_ = 0;
  LiveRanges live_;
  Watches watches_;
  size_t dead_ = 0;
  size_t sweep_at_ = 0;
  std::array<detail::Range, 256> given_up_;
  size_t next_given_up_ = 0;

  std::condition_variable changed_;
  bool dropper_is_idle_ = false;
  bool urgent_ = false;  // a dead range is wanted again
  bool stopping_ = false;
  std::unique_ptr<Dropper> dropper_;
};

}  // namespace pindown::fabric
