// The process's one user-space monitor. It takes changes from the hooks and the userfaultfd, and hands
// each to the views that watch its range. docs/freshness.md argues why none is missed.
#pragma once

#include <boost/intrusive/list.hpp>
#include <optional>

#include "base/spin_lock.hpp"
#include "notify/bells.hpp"
#include "notify/change_list.hpp"
#include "notify/hooks.hpp"
#include "notify/mappings.hpp"
#include "notify/range_set.hpp"
#include "notify/subscription.hpp"
#include "notify/userfaultfd.hpp"

namespace pindown::detail {

// One subscriber's state. The monitor's lock guards it.
struct View : boost::intrusive::list_base_hook<> {
  View(Pool<RangeSet::Piece>& pool, bool kernel, bool hooks)
      : watched(pool), through_kernel(kernel), through_hooks(hooks) {}

  RangeSet watched;           // whole mappings as they were when watched, less what has been unmapped since
  const bool through_kernel;  // the userfaultfd watches those ranges too
  const bool through_hooks;
  Bell* bell = nullptr;
  std::array<ChangeList, 2> lists;  // one fills while the subscriber reads the other
  size_t filling = 0;
};

class Monitor final : public HookListener {
 public:
  static constexpr const char* kHooksBypassed =
      "something in front of libc, such as tcmalloc, bypasses the hooks (run without it, or "
      "load the pindown module)";

  // Made at the first call, and again in a forked child. Never destroyed.
  static Monitor& get();

  // Each starts its source once, or throws.
  void start_userfaultfd();
  void start_hooks();

  [[nodiscard]] bool hooks_proved() const { return hooks_proved_; }
  // Whether mappings have been seen to go without a hook's warning.
  [[nodiscard]] bool hooks_bypassed() const { return hooks_bypassed_.load(); }
  [[nodiscard]] bool await_events() const noexcept;

  std::unique_ptr<View> open_view(bool through_kernel, bool through_hooks, uint64_t* mirror);
  void close_view(std::unique_ptr<View> view) noexcept;
  // `allowed` is the least private kind of mapping that may be watched.
  const Refusal* watch(View& view, Range range, Backing allowed) noexcept;
  void unwatch(View& view, Range range, const Subscriber& subscriber) noexcept;
  // The list is the caller's until its next call.
  ChangeList& take_changes(View& view) noexcept;

  InFlight::Ticket before_change(Change change) noexcept override;
  void after_change(InFlight::Ticket ticket) noexcept override;
  void after_overwrite() noexcept override;

 private:
  // What is used without the lock. A forked child finds it zeroed, which disarms its hooks and its hits.
  struct Unlocked {
    std::atomic<bool> alive;
    std::atomic<unsigned> reads;  // odd while the reader is between its ring and the inbox
    alignas(128) InFlight in_flight;
    alignas(128) Inbox inbox;
    Bells bells;
  };

  Monitor();
  static void after_fork_in_child();
  void open_mappings();
  void read_events() noexcept;
  void post(Change change) noexcept;
  bool take_hooks_back() noexcept;
  void await_reader() const noexcept;

  // These need the lock.
  void empty_inbox() noexcept;
  void deliver(Change change) noexcept;
  const Refusal* watch_mapping(View& view, uintptr_t address, Range request, Backing allowed,
                               const InFlight::Snapshot& changing) noexcept;
  void drop_watch(View& view, Range piece) noexcept;
  bool room_for_a_mapping() noexcept;

  Arena arena_;
  Unlocked& unlocked_;
  std::optional<Userfaultfd> userfaultfd_;
  std::atomic<bool> userfaultfd_lost_{false};
  std::atomic<bool> hooks_started_{false};
  std::atomic<bool> hooks_proved_{false};
  std::atomic<bool> hooks_bypassed_{false};

  SpinLock lock_;  // never held around malloc, a backend, or a call that a hook would see
  std::optional<Mappings> mappings_;
  Pool<RangeSet::Piece> pieces_{arena_};
  boost::intrusive::list<View> views_;
  size_t max_mappings_ = 0;
  size_t watches_before_recount_ = 1024;
  bool crowded_ = false;
};

}  // namespace pindown::detail
