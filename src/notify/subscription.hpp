// How a subscriber hears of changes to this process's memory: a counter, and a queue of changed ranges.
#pragma once

#include <pindown/pindown.h>

#include <array>
#include <atomic>
#include <memory>

#include "notify/file_flag.hpp"
#include "notify/probing.hpp"
#include "notify/refusal.hpp"
#include "notify/subscriber.hpp"

namespace pindown::detail {

class Subscription {
 public:
  using Counter = std::atomic<uint64_t>;
  using Cookie = uint64_t;

  virtual ~Subscription() = default;

  // Moves before a changing call returns. It is 0 in a forked child, and nowhere else.
  [[nodiscard]] virtual const Counter& counter() const noexcept = 0;
  // An inherited subscription allows no call but these two.
  [[nodiscard]] bool inherited() const noexcept { return counter().load(std::memory_order_relaxed) == 0; }

  // `hybrid` may come to probe, and becomes `strict` if every hit must. The counter moves when it does.
  [[nodiscard]] virtual pindown_monitor_kind kind() const noexcept = 0;
  // Which hits can trust the counter only after a call of await_events.
  [[nodiscard]] virtual Probing probing() const noexcept { return Probing::never; }
  // Whether a hit in the watched range is one of those that `Probing::exposed` means.
  [[nodiscard]] virtual bool exposed(Range /*range*/) const noexcept { return false; }
  // Waits until every change already made has moved the counter. False if it gave up.
  [[nodiscard]] virtual bool await_events() const noexcept { return true; }

  // Whether the watched range has a file whose changes move the counter only in a call of check_files.
  [[nodiscard]] virtual bool needs_file_check(Range /*range*/) const noexcept { return false; }
  // While it is quiet, that call has nothing to do. Null if no range ever needs the check.
  [[nodiscard]] virtual const FileFlag* file_flag() const noexcept { return nullptr; }
  // await_events does this too.
  virtual void check_files() const noexcept {}

  // Reports each later change to the range, at least until the first. Null on success. Thread-safe. Only a
  // subscriber that `checks_files` gets a watch that needs it to.
  [[nodiscard]] virtual const Refusal* watch(Range range, Cookie cookie, bool checks_files) noexcept = 0;
  // The user vouches for the shared memory that is in the range now. Null on success. Thread-safe.
  [[nodiscard]] virtual const Refusal* accept_promise(Range /*range*/) noexcept { return nullptr; }
  // A range whose watch has ended was used again while it lasted. Thread-safe.
  virtual void note_reuse() noexcept {}
  // From now no watch is refused as kSingleUse. Thread-safe.
  virtual void stop_skipping() noexcept {}

  // The rest is not thread-safe.
  // Ends a watch that the subscriber no longer counts among its needs.
  virtual void unwatch(Range range, Cookie cookie, const Subscriber& subscriber) noexcept = 0;
  // Hands over every change that the counter had counted at the call, and maybe wider ranges.
  virtual void drain(Subscriber& subscriber) noexcept = 0;
  // Readable from when the counter moves until the next drain. It is -1 once the program has taken it.
  // Throws.
  virtual int descriptor() = 0;
  // A drain can come between a move of the counter and its signal, and leave the descriptor readable with
  // nothing to drain. Whoever polls must call this before it looks at the counter.
  virtual void clear_descriptor() noexcept {}
};

// An inherited subscription is abandoned: a thread that the child lacks may have been changing it.
struct EndSubscription {
  void operator()(Subscription* subscription) const {
    if (!subscription->inherited()) delete subscription;
  }
};
using SubscriptionPtr = std::unique_ptr<Subscription, EndSubscription>;

struct SubscriptionOptions {
  pindown_monitor_kind kind = PINDOWN_MONITOR_AUTO;
  bool keep_shared = false;
  uint64_t* mirror = nullptr;     // a word of the caller's that moves with the counter
  bool skips_single_use = false;  // a watch may be refused as kSingleUse

  static SubscriptionOptions from(const pindown_options& settings, uint64_t* mirror = nullptr) {
    return {static_cast<pindown_monitor_kind>(settings.monitor), (settings.flags & PINDOWN_KEEP_SHARED) != 0,
            mirror};
  }
  static SubscriptionOptions for_a_cache(const pindown_options& settings, bool skips_single_use) {
    SubscriptionOptions options = from(settings);
    options.skips_single_use = skips_single_use;
    return options;
  }
};

// Throws if a monitor that was asked for by name cannot start.
SubscriptionPtr subscribe(const SubscriptionOptions& options);

inline const char* monitor_name(unsigned kind) noexcept {
  static constexpr std::array kNames{"unknown", "auto", "module", "hybrid",
                                     "strict",  "uffd", "hooks",  "none"};
  return kNames[kind < kNames.size() ? kind : 0];
}

}  // namespace pindown::detail
