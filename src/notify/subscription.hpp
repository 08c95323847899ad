// How a subscriber hears of changes to this process's memory: a counter, and a queue of changed ranges.
#pragma once

#include <pindown/pindown.h>

#include <array>
#include <atomic>
#include <memory>

#include "notify/refusal.hpp"
#include "notify/subscriber.hpp"

namespace pindown::detail {

// What a watch does about shared memory and mapped files, whose pages other processes can change.
enum class Sharing : uint8_t {
  refused,
  probed,   // the subscriber probes before each use
  trusted,  // such a change cannot happen, or would not matter
};

class Subscription {
 public:
  using Counter = std::atomic<uint64_t>;
  using Cookie = uint64_t;

  virtual ~Subscription() = default;

  // Moves before a changing call returns. It is 0 in a forked child, and nowhere else.
  [[nodiscard]] virtual const Counter& counter() const noexcept = 0;
  // An inherited subscription allows no call but these two.
  [[nodiscard]] bool inherited() const noexcept { return counter().load(std::memory_order_relaxed) == 0; }

  // What `hybrid` amounts to depends on doubt. The counter moves when that changes.
  [[nodiscard]] virtual pindown_monitor_kind kind() const noexcept = 0;
  // Whether the user has asked that nothing be kept.
  [[nodiscard]] virtual bool is_off() const noexcept { return false; }

  // Some changes move the counter only in a probe. These say which hits need one, and are thread-safe.
  [[nodiscard]] virtual bool probes_everywhere() const noexcept { return false; }
  [[nodiscard]] virtual bool probes_within(Range /*pages*/) const noexcept { return false; }
  // Has every change that was made to the pages move the counter. False if it gave up. It makes no system
  // call unless one of those two is true.
  [[nodiscard]] virtual bool probe(Range /*pages*/) const noexcept { return true; }
  // Probes the next part of the shared memory that is watched.
  virtual void probe_some_shared() const noexcept {}

  // Whether the pages are known to be mapped and accessible. It makes no system call, and is thread-safe.
  [[nodiscard]] virtual bool knows_of(Range /*pages*/) const noexcept { return false; }

  // Reports each later change to the range, at least until the first. Null on success. Thread-safe.
  [[nodiscard]] virtual const Refusal* watch(Range range, Cookie cookie, Sharing sharing) noexcept = 0;
  // The user vouches for the shared memory that is in the range now. Null on success. Thread-safe.
  [[nodiscard]] virtual const Refusal* accept_promise(Range /*range*/) noexcept { return nullptr; }

  // The rest is not thread-safe.
  virtual void unwatch(Range range, Cookie cookie) noexcept = 0;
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
  bool trusts_hooks = false;   // with doubt and no backstop, it watches all the same
  uint64_t* mirror = nullptr;  // a word of the caller's that moves with the counter

  static SubscriptionOptions from(const pindown_options& settings, uint64_t* mirror = nullptr) {
    return {static_cast<pindown_monitor_kind>(settings.monitor), (settings.flags & PINDOWN_KEEP_SHARED) != 0,
            (settings.flags & PINDOWN_TRUST_HOOKS) != 0, mirror};
  }
};

// Throws if a monitor that was asked for by name cannot start.
SubscriptionPtr subscribe(const SubscriptionOptions& options);

// What could change pages unseen by the hooks, or null.
const char* process_doubt() noexcept;

// What subscribers tell the process's UnseenChanges, which has the meanings.
void note_end_by_change(Range region, Range changed) noexcept;
bool note_missed_request(Range request) noexcept;

}  // namespace pindown::detail
