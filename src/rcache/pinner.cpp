#include "rcache/pinner.hpp"

#include "base/error.hpp"
#include "base/process_status.hpp"

namespace pindown::detail {

// Another thread's pin can add to the difference, so only what a huge page could explain is believed.
Pinner::Outcome Pinner::pin_once(const Order& order) noexcept {
  constexpr size_t kSmallestHugePage = size_t{16} << 10;
  constexpr size_t kLargestHugePage = size_t{1} << 30;
  const size_t before = order.weighs ? bytes_in_status("VmPin:") : 0;
  const auto [error, text] = order.backend.pin(order.region, order.handle, order.keys);
  if (error != 0 || !order.weighs) return {error, text};
  const size_t charged = saturating_minus(bytes_in_status("VmPin:"), before);
  const size_t extra = saturating_minus(charged, order.region.range().size());
  const bool is_believed = charged >= kSmallestHugePage && extra < 2 * kLargestHugePage;
  Outcome pinned;
  pinned.extra_pages = is_believed ? extra / page_size() : 0;
  return pinned;
}

// Only device memory makes room for more of it. Nothing is evicted if held regions alone pass the limit.
Amount Pinner::make_room_unlocking(CacheLock& lock, const Region& region, Amount wanted,
                                   uint64_t system_limit) noexcept {
  if (wanted.bytes != 0 && region.device() != nullptr)
    return devices_.evict_unlocking(lock, wanted.bytes) ? wanted : Amount();
  if (wanted.bytes == 0 || evictor_.could_free(saturating_minus(budget_.used().bytes, system_limit)))
    return evictor_.evict_after_refusal_unlocking(lock, wanted);
  retirement_.await_unpins_unlocking(lock);
  return {};
}

// The cache is if it has had more pinned since the limit last changed, as with a ring that root has made.
bool Pinner::is_exempt_from(uint64_t limit) noexcept {
  if (std::exchange(known_limit_, limit) != limit) peak_under_old_limit_ = stats_.peak_bytes;
  return stats_.peak_bytes > std::max(limit, peak_under_old_limit_);
}

// Each round evicts twice as much as the last. Other threads may take the room, or keep making a little, so
// the rounds are counted.
Pinner::Outcome Pinner::pin(const Order& order) noexcept {
  constexpr int kMostRounds = 32;
  constexpr int kMostShortRounds = 8;  // those that freed less than they wanted
  const ProcessBudget& process = *budget_.process();
  uint64_t unpin_count = process.unpin_count();
  Outcome outcome = pin_once(order);
  if (!order.may_evict || !out_of_room(outcome.error)) return outcome;

  const Region& region = order.region;
  const uint64_t bytes = order.backend.pins_on_demand(region.access) ? 0 : region.range().size();
  const bool locks_memory = order.backend.has(PINDOWN_BACKEND_LOCKS_MEMORY) && region.device() == nullptr;
  const uint64_t stated_limit = locks_memory ? pin_limit() : UINT64_MAX;
  Amount for_memory{bytes, 1};
  Amount for_slot{0, 1};
  for (int round = 0, short_rounds = 0; round < kMostRounds && short_rounds < kMostShortRounds; ++round) {
    const bool lacks_memory = outcome.error == ENOMEM;
    Amount& wanted = lacks_memory ? for_memory : for_slot;
    CacheLock lock(mutex_);
    const uint64_t system_limit = locks_memory && !is_exempt_from(stated_limit) ? stated_limit : UINT64_MAX;
    if (lacks_memory && bytes > system_limit) return {E2BIG, outcome.backends_text, true};
    const Amount freed = make_room_unlocking(lock, region, wanted, system_limit);
    lock.unlock();
    if (process.unpin_count() == unpin_count) break;

    unpin_count = process.unpin_count();
    outcome = pin_once(order);
    if (!out_of_room(outcome.error)) return outcome;
    if (!freed.covers(wanted)) ++short_rounds;
    uint64_t& doubled = lacks_memory ? wanted.bytes : wanted.regions;
    doubled = std::min(doubled, UINT64_MAX / 2) * 2;
  }
  outcome.has_no_room = outcome.error == ENOSPC || region.device() == nullptr;
  return outcome;
}

std::string Pinner::describe(const Outcome& outcome) const {
  const bool never_fits = outcome.has_no_room && outcome.error == E2BIG;
  std::string cause = errno_text(never_fits ? ENOMEM : outcome.error);
  if (outcome.backends_text != nullptr) cause += text_of("; ", outcome.backends_text);
  if (never_fits) return cause + "; it can never fit, as " + describe_pin_limit();
  if (!outcome.has_no_room || outcome.error != ENOMEM) return cause;
  const uint64_t elsewhere = budget_.process()->bytes_out_of_reach(evictor_);
  cause += elsewhere == 0
               ? "; evicting idle regions cannot make the room"
               : text_of("; other caches have ", elsewhere, " idle bytes that only they may unpin");
  return cause + ", and " + describe_pin_limit();
}

}  // namespace pindown::detail
