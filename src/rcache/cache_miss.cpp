// From a request that the fast path passed on, to a held region.
#include <cstdlib>

#include "base/error.hpp"
#include "rcache/cache.hpp"
#include "rcache/merge.hpp"

namespace pindown::detail {
namespace {

constexpr const char* kOverBudget = "it did not fit in the budget";
constexpr const char* kNoRecord = "the cache has no memory for its own record";

bool out_of_room(int error) { return error == ENOMEM || error == ENOSPC; }

auto serving(const Shape& wanted) {
  return
      [use = wanted.use()](const IntervalNode& node) { return static_cast<const Region&>(node).serves(use); };
}

[[noreturn]] void report_backend_error(const Request& request, int error, const char* unkept) {
  std::string cause = errno_text(error);
  const char* complaint = backend_complaint();
  if (complaint == nullptr && unkept == kUnmapped.reason) complaint = unkept;
  if (complaint != nullptr) cause += text_of("; ", complaint);
  if (error == ENOMEM && complaint != kNoRecord && complaint != kUnmapped.reason) {
    cause += "; no idle region is left to evict, and " + describe_pin_limit();
  }
  fail(error, "cannot register ", request.length, " bytes at ", request.address, ": ", cause);
}

}  // namespace

Region* Cache::acquire(const Request& request) {
  const Shape wanted = check(request);
  // If events are still in flight, nothing that is cached can be trusted.
  const bool trusted = !request.exact && (subscription().inherited() || subscription().await_events());
  if (Region* region = trusted ? hit_without_lock(wanted) : nullptr) return region;

  Holds::enrol_thread();
  Lock lock = enter();
  Region* region = trusted ? hit_with_lock(wanted) : nullptr;
  if (region == nullptr) region = miss(lock, wanted, request, trusted);
  holds_.widen_own_lane(regions_.offers());
  return region;
}

Shape Cache::check(const Request& request) const {
  const Range pages = checked_pages(request.address, request.length);
  const uint64_t known = kRights | PINDOWN_ACCESS_RELAXED_ORDERING | backend_.modes;
  if ((request.access & ~known) != 0)
    fail(EINVAL, "unknown access rights 0x", std::hex, request.access & ~known);
  const auto address = reinterpret_cast<uintptr_t>(request.address);
  check_iova(request.address, request.length, address + request.delta);
  return {request.exact ? Range{address, address + request.length} : pages, request.delta, request.access};
}

// For a monitor that probes, and for a region that another hides in the table.
Region* Cache::hit_without_lock(const Shape& wanted) noexcept {
  constexpr size_t kSteps = 256;
  if (subscription().counter().load(std::memory_order_acquire) != seen_.load(std::memory_order_acquire)) {
    return nullptr;
  }
  Region* region = &table_.find(wanted.range.begin).region();
  if (!region->serves(wanted.use()))
    region = static_cast<Region*>(tree_.find_container(wanted.range, kSteps, serving(wanted)));
  pindown_region* held = nullptr;
  if (region == nullptr || hold(*region->offer, wanted.use(), held)) return region;
  if (held != nullptr) release(*region->offer);
  return nullptr;
}

Region* Cache::hit_with_lock(const Shape& wanted) noexcept {
  auto* region = static_cast<Region*>(tree_.find_container(wanted.range, SIZE_MAX, serving(wanted)));
  if (region == nullptr) return nullptr;
  ++region->locked_holds;
  --region->hits_seen;  // so that the clock counts this hit
  ++stats_.hits;
  return region;
}

Region* Cache::miss(Lock& lock, const Shape& wanted, const Request& request, bool may_merge) {
  ++stats_.misses;
  Attempt attempt;
  if (may_merge) {
    const Shape merged =
        plan_merge(tree_, wanted, request.bounds, (settings_.flags & PINDOWN_MERGE_RIGHTS) != 0);
    if (!wanted.serves(merged) && fits(merged.pinned_bytes()))
      attempt = try_register(lock, merged, Purpose::merge);
  }
  if (attempt.region == nullptr) {
    const size_t bytes = wanted.pinned_bytes();
    const bool room = make_room(lock, bytes);
    const bool too_many = budget_.regions.hard && stats_.regions >= budget_.regions.most;
    const bool too_large = budget_.bytes.hard && bytes > budget_.bytes.most - stats_.bytes;
    if (too_many || too_large) {
      const uint64_t held = too_many ? stats_.regions : stats_.bytes;
      ++stats_.failures;
      lock.unlock();
      fail(ENOMEM, "cannot register ", bytes,
           " bytes: ", too_many ? "PINDOWN_MAX_REGIONS" : "PINDOWN_MAX_BYTES", " is ",
           (too_many ? budget_.regions : budget_.bytes).most, ", and ", held, " are in use");
    }
    attempt = try_register(lock, wanted, room && !request.exact ? Purpose::keep : Purpose::pass);
    if (!room && !request.exact) attempt.unkept = kOverBudget;
  }
  if (attempt.region == nullptr) {
    ++stats_.failures;
    lock.unlock();
    report_backend_error(request, attempt.error, attempt.unkept);
  }
  if (attempt.unkept != nullptr) {
    ++stats_.uncached;
    stats_.uncached_reason = attempt.unkept;
  }
  return attempt.region;
}

// Enter the tree, watch, pin, and only then look at what changed meanwhile: see docs/freshness.md.
Cache::Attempt Cache::try_register(Lock& lock, const Shape& shape, Purpose purpose) {
  backend_complaint() = nullptr;
  Region* region = new_region(shape);
  if (region == nullptr) {
    backend_complaint() = kNoRecord;
    return {nullptr, ENOMEM};
  }
  const auto cookie = reinterpret_cast<uintptr_t>(region);
  const bool watching = purpose != Purpose::pass;
  if (watching) {
    region->state = State::pending;
    tree_.insert(*region);
  }
  lock.unlock();

  Attempt attempt;
  if (const Refusal* refusal = watching ? subscription().watch(shape.range, cookie) : nullptr) {
    attempt.unkept = refusal->reason;
  }
  const bool optional = purpose == Purpose::merge;
  attempt.error = optional && attempt.unkept != nullptr ? ECANCELED : pin(*region, !optional);
  if (attempt.error == 0 && watching && attempt.unkept == nullptr && backend_.why_not_keep != nullptr) {
    attempt.unkept = backend_.why_not_keep(backend_.context);
  }

  lock.lock();
  catch_up();
  if (attempt.error == 0) {
    attempt.region = region;
    ++stats_.pins;
    stats_.bytes_registered += shape.pinned_bytes();
    stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.bytes);
  }
  if (attempt.error == 0 && attempt.unkept == nullptr && region->state == State::pending) {
    keep(*region);
  } else {
    if (region->state == State::pending) end(*region);
    if (watching) subscription().unwatch(shape.range, cookie, *this);
    if (watching && attempt.unkept == nullptr) attempt.unkept = kChanging.reason;
    if (attempt.error == 0) {
      region->state = State::dead;
      dead_.push_back(*region);
    } else {
      region->locked_holds -= 1;
      recycle(*region);
    }
  }
  reap(lock);
  return attempt;
}

// The region is held once, and counts against the budget from now.
Region* Cache::new_region(const Shape& shape) noexcept {
  Region* region = regions_.take();
  if (region == nullptr) return nullptr;
  region->begin = shape.range.begin;
  region->end = shape.range.end;
  region->delta = shape.delta;
  region->access = shape.access;
  region->offer->keys() = {};
  region->inherited = false;
  region->state = State::passing;
  ++region->locked_holds;
  ++stats_.regions;
  stats_.bytes += shape.pinned_bytes();
  return region;
}

// Runs without the lock. Returns a positive errno.
int Cache::pin(Region& region, bool may_evict) {
  const Shape shape = region.shape();
  Offer& offer = *region.offer;
  for (uint64_t to_free = shape.pinned_bytes();; to_free = std::min(to_free, UINT64_MAX / 2) * 2) {
    backend_complaint() = nullptr;
    const int error = std::abs(c_boundary([&] {  // a backend in C++ may throw
      return backend_.pin(backend_.context, shape.range.pointer(), shape.range.size(),
                          shape.range.begin + shape.delta, shape.access, &offer.handle());
    }));
    if (error == 0) break;
    if (!may_evict || !out_of_room(error)) return error;
    Lock lock(mutex_);
    const uint64_t unpins = stats_.unpins;
    catch_up();
    evict(to_free, 1);
    reap(lock);
    while (unpinning_ > 0 && stats_.unpins == unpins) nap(lock);
    if (stats_.unpins == unpins) return error;
  }
  if (backend_.keys != nullptr)
    backend_.keys(backend_.context, offer.handle(), &offer.keys().lkey, &offer.keys().rkey);
  return 0;
}

void Cache::keep(Region& region) noexcept {
  const Shape shape = region.shape();
  stats_.merges += end_overlapping(shape.range, [&](const Region& other) {
    return other.state == State::live && shape.serves(other.shape());
  });
  region.state = State::live;
  region.lives = static_cast<uint8_t>(lives_for_a_use(region) - 1);
  region.hits_seen = holds_.usage(region).hits;
  clock_.push_back(region);
  region.offer->open(shape);
  table_.publish(region, shape.range);
}

}  // namespace pindown::detail
