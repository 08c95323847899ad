#include "notify/user_subscription.hpp"

#include <cstdio>

#include "base/printable.hpp"

namespace pindown::detail {
namespace {

void warn_once(const char* loss, const char* doubt, const char* obstacle = nullptr) {
  static std::atomic<bool> warned;
  if (warned.exchange(true)) return;
  warn(loss, ", because the hooks cannot see ", doubt, obstacle != nullptr ? ", and " : "",
       obstacle != nullptr ? obstacle : "", ". The kernel module would help.");
}

}  // namespace

UserSubscription::UserSubscription(const SubscriptionOptions& options) : options_(options) {
  const pindown_monitor_kind kind = options.kind;
  if (kind != PINDOWN_MONITOR_UFFD && kind != PINDOWN_MONITOR_NONE) has_hooks_ = process_.start_hooks();
  if (!has_hooks_ && (kind == PINDOWN_MONITOR_HOOKS || kind == PINDOWN_MONITOR_STRICT))
    fail(EOPNOTSUPP, "the hooks cannot see ", process_.doubt.text());
  queue_ = process_.dispatcher.open_queue(options.mirror);
  try {
    if (kind == PINDOWN_MONITOR_STRICT || kind == PINDOWN_MONITOR_UFFD) {
      process_.backstop.add_user();
      backstop_ = Joining::joined;
    }
  } catch (...) {
    process_.dispatcher.close_queue(std::move(queue_));
    throw;
  }
  if (kind == PINDOWN_MONITOR_HYBRID && process_.doubt.is_lasting() && join_backstop() && !has_hooks_)
    warn_once("each hit makes a system call, and shared memory is not kept", process_.doubt.text());
  process_.add_subscription();
}

UserSubscription::~UserSubscription() {
  process_.dispatcher.close_queue(std::move(queue_));
  if (backstop_ == Joining::joined) process_.backstop.remove_user();
  process_.remove_subscription();
}

bool UserSubscription::wants_backstop() const noexcept {
  if (options_.kind == PINDOWN_MONITOR_HYBRID) return process_.doubt.is_present();
  return options_.kind == PINDOWN_MONITOR_STRICT || options_.kind == PINDOWN_MONITOR_UFFD;
}

pindown_monitor_kind UserSubscription::kind() const noexcept {
  if (options_.kind != PINDOWN_MONITOR_HYBRID || !wants_backstop()) return options_.kind;
  if (backstop_ >= Joining::failed) return trusts_hooks() ? PINDOWN_MONITOR_HOOKS : PINDOWN_MONITOR_NONE;
  return has_hooks_ ? PINDOWN_MONITOR_STRICT : PINDOWN_MONITOR_UFFD;
}

// A lack of memory or of descriptors may pass, so the next watch tries again.
bool UserSubscription::join_backstop() noexcept {
  if (backstop_ == Joining::joined) return true;
  const std::lock_guard locked(joining_);
  if (backstop_ == Joining::joined || backstop_ == Joining::forbidden) return backstop_ == Joining::joined;
  try {
    if (may_use_nvidia_hmm()) fail(EPERM, "NVIDIA's driver would refuse memory that has a userfaultfd");
    process_.backstop.add_user();
    backstop_ = Joining::joined;
  } catch (const Error& error) {
    const bool may_pass = error.code() == ENOMEM || error.code() == EMFILE || error.code() == EAGAIN;
    std::snprintf(obstacle_.data(), obstacle_.size(), "%s", error.what());
    backstop_ = may_pass ? Joining::failed : Joining::forbidden;
  } catch (const std::exception&) {
    backstop_ = Joining::failed;
  }
  queue_->counter->increment();  // the kind may have changed, and a poller must come to follow the backstop
  return backstop_ == Joining::joined;
}

void UserSubscription::warn_of_no_backstop() noexcept {
  if (backstop_ != Joining::forbidden || !process_.doubt.is_lasting()) return;
  warn_once(trusts_hooks() ? "the stack's cache is only partly protected" : "no registration is kept",
            process_.doubt.text(), obstacle_.data());
}

bool UserSubscription::probes_within(Range range) const noexcept {
  return uses_witnesses() && process_.witnesses.overlap(range);
}

bool UserSubscription::probe(Range range) const noexcept {
  if (uses_witnesses()) process_.witnesses.check(range);
  return backstop_ != Joining::joined || !wants_backstop() || process_.backstop.probe();
}

void UserSubscription::probe_some_shared() const noexcept {
  if (uses_witnesses()) process_.witnesses.check_some();
}

bool UserSubscription::knows_of(Range pages) const noexcept {
  return has_hooks_ && process_.dispatcher.with_lock([&] { return process_.dispatcher.is_private(pages); });
}

// The interest comes first. Whatever happens after the later steps have looked, doubt included, then ends the
// watch.
const Refusal* UserSubscription::watch(Range range, Cookie /*cookie*/, Sharing sharing) noexcept {
  if (is_off()) return &kNoMonitor;
  const Dispatcher::Watched watched = process_.dispatcher.watch(*queue_, range);
  if (watched.refusal != nullptr) return watched.refusal;
  const bool wanted = wants_backstop();
  const bool with_backstop = wanted && join_backstop();
  if (wanted && !with_backstop) {
    warn_of_no_backstop();
    if (!trusts_hooks()) return &kNoBackstop;
  }
  // With doubt, what is known of unarmed memory may be out of date.
  if (watched.is_private && (!with_backstop || process_.backstop.has_anonymous(range))) return nullptr;

  if (watched.is_promised || options_.keep_shared) sharing = Sharing::trusted;
  for (Range left = range; !left.empty();) {
    if (const Refusal* refusal = watch_first_mapping(left, sharing, with_backstop)) return refusal;
  }
  return nullptr;
}

// Takes that mapping off the range.
const Refusal* UserSubscription::watch_first_mapping(Range& left, Sharing sharing,
                                                     bool with_backstop) noexcept {
  Dispatcher& dispatcher = process_.dispatcher;
  Range part;
  bool is_private = false;
  const std::optional<Mapping> mapping = dispatcher.with_lock([&] {
    const std::optional<Mapping> found = Mappings().covering(left);
    part = left.intersection(found ? found->range : Range());
    const bool is_anonymous = found && found->backing == Backing::anonymous;
    is_private =
        is_anonymous || (found && found->backing == Backing::private_file && dispatcher.is_private(part));
    if (is_anonymous) dispatcher.learn({found->range, Effect::map_reserved});
    return found;
  });
  if (!mapping) return &kUnmapped;
  left.begin = part.end;
  if (mapping->backing == Backing::special || (mapping->protection && !is_accessible(*mapping, part.begin)))
    return &kSpecial;
  const bool is_trusted = !is_private && sharing == Sharing::trusted;
  if (!is_private && !is_trusted && (sharing == Sharing::refused || !has_hooks_)) return &kShared;

  // The promise is also that the memory is changed only through libc.
  if (with_backstop && !(is_trusted && has_hooks_)) {
    if (const Refusal* refusal = process_.backstop.arm(part)) return refusal;
  }
  if (!is_accessible(*mapping, part.begin)) return &kSpecial;
  if (is_private) dispatcher.report({mapping->range, Effect::allow_access});
  return is_private || is_trusted ? nullptr : process_.witnesses.add_user(part);
}

// The promise is recorded first, so an unmap during the call ends it.
const Refusal* UserSubscription::accept_promise(Range range) noexcept {
  if (is_off()) return nullptr;
  if (!process_.dispatcher.accept_promise(*queue_, range)) return &kNoMemory;
  const Refusal* refusal = watch(range, 0, Sharing::trusted);
  if (refusal != nullptr) process_.dispatcher.withdraw_promise(*queue_, range);
  return refusal;
}

void UserSubscription::unwatch(Range range, Cookie /*cookie*/) noexcept {
  if (uses_witnesses()) process_.witnesses.remove_user(range);
}

void UserSubscription::drain(Subscriber& subscriber) noexcept {
  clear_descriptor();
  process_.backstop.await_report();
  process_.dispatcher.drain(*queue_, subscriber);
}

int UserSubscription::descriptor() {
  if (!ready_) {
    ready_.emplace();
    clear_descriptor();
    queue_->counter->eventfd = &ready_->own_eventfd();
  }
  return ready_->get();
}

void UserSubscription::clear_descriptor() noexcept {
  if (!ready_) return;
  const unsigned start = process_.backstop.starts();
  if (backstop_ == Joining::joined && std::exchange(start_followed_, start) != start)
    ready_->follow(process_.backstop.eventfd());
  ready_->clear();
  queue_->counter->signalled = false;
}

}  // namespace pindown::detail
