#include "rcache/registrar.hpp"

#include "base/error.hpp"
#include "config/system_limits.hpp"
#include "device/gpu_drivers.hpp"
#include "rcache/merge.hpp"
#include "rcache/registry.hpp"
#include "recycle/registered_marks.hpp"

namespace pindown::detail {

using State = Region::State;

namespace {

constexpr const char* kOverBudget = "it did not fit in the budget";
constexpr const char* kOverDeviceBudget = "it did not fit in the budget for device memory";

}  // namespace

RegionSpec Registrar::spec_for(const Request& request) const {
  const Transfer& transfer = request.transfer;
  const void* address = transfer.bytes().pointer();
  const Range pages = checked_pages(address, transfer.length);
  const uint64_t known = kRights | PINDOWN_ACCESS_RELAXED_ORDERING | backend_.callbacks().modes;
  if ((transfer.access & ~known) != 0)
    fail(EINVAL, "unknown access rights 0x", std::hex, transfer.access & ~known);
  check_iova(address, transfer.length, transfer.address + transfer.iova_offset);
  const bool whole_pages = !request.exact && pages.size() <= backend_.max_length();
  return {whole_pages ? pages : transfer.bytes(), transfer.iova_offset, transfer.access};
}

Amount Registrar::charge_for(const RegionSpec& spec) const noexcept {
  return {backend_.pins_on_demand(spec.access) ? 0 : spec.pages().size(), 1};
}

// A hold on any part of a region keeps all of it pinned. So none may grow to much of the budget, and under a
// hard limit none may grow once half is in use.
uint64_t Registrar::longest_merge() const noexcept {
  const Limit limit = budget_.limits().bytes;
  if (limit.forbids(2 * budget_.used().bytes)) return 0;
  return std::min(limit.most / 32, backend_.max_length());
}

Region* Registrar::miss_unlocking(CacheLock& lock, const Request& request, const RegionSpec& wanted,
                                  bool may_merge, unsigned drivers_asked) {
  ++stats_.misses;
  registered_marks.add(wanted.bytes);
  if (wanted.bytes.size() > backend_.max_length()) fail_too_long(lock, wanted.bytes.size());
  Attempt attempt;
  if (may_merge) {
    const RegionSpec merged = plan_merge(lookup_.tree(), lookup_.references(), wanted,
                                         {request.bounds, longest_merge(), policy_.now(), merge_rights_});
    if (!wanted.covers(merged) && evictor_.fits(charge_for(merged)))
      attempt = register_unlocking(lock, {request, merged, Purpose::merge});
  }
  if (attempt.region == nullptr) {
    const Evictor::Room room = evictor_.make_room_unlocking(lock, charge_for(wanted));
    if (room == Evictor::Room::over_hard_limit) {
      // That limit is not for a GPU's memory.
      if (const Unlocked unlocked(lock); look_for_gpu_drivers() > drivers_asked)
        attempt.obstacle = Obstacle::new_driver;
      if (attempt.obstacle != Obstacle::new_driver) fail_over_hard_limit(lock, charge_for(wanted).bytes);
    } else {
      const Purpose if_cached = room == Evictor::Room::enough ? Purpose::cache : Purpose::over_budget;
      attempt = register_unlocking(
          lock, {request, wanted, request.exact ? Purpose::exact : if_cached, nullptr, drivers_asked});
    }
  }
  if (attempt.obstacle == Obstacle::new_driver) return --stats_.misses, nullptr;
  return &conclude(lock, request, attempt);
}

// It tries whole allocations, and then only the bytes that were asked for. Nothing is merged.
Region& Registrar::device_miss_unlocking(CacheLock& lock, const Request& request,
                                         std::unique_ptr<DeviceMemory>& memory) {
  constexpr size_t kSweptForAMiss = 64;
  const Transfer& transfer = request.transfer;
  ++stats_.misses;
  if (transfer.length > backend_.max_length()) fail_too_long(lock, transfer.length);
  devices_.sweep_unlocking(lock, kSweptForAMiss);
  if (evictor_.make_room_unlocking(lock, {0, 1}) == Evictor::Room::over_hard_limit)
    fail_over_hard_limit(lock, 0);

  const bool keeps_nothing = lookup_.changes().subscription().is_off();
  const Refusal* refusal = keeps_nothing ? &kNoMonitor : memory->refusal();
  const RegionSpec narrow{transfer.bytes(), transfer.iova_offset, transfer.access};
  const RegionSpec wide{memory->extent().intersection(request.bounds), transfer.iova_offset, transfer.access};
  const uint64_t wide_iova = wide.bytes.begin + wide.iova_offset;
  const bool may_keep = !request.exact && refusal == nullptr;
  Attempt attempt;
  // A caller's dmabuf is not widened: its other bytes may be meant for other peers.
  if (may_keep && request.dmabuf == nullptr && wide.bytes != narrow.bytes &&
      wide.bytes.size() <= backend_.max_length() && wide_iova + wide.bytes.size() > wide_iova &&
      devices_.make_room_unlocking(lock, wide.pages().size()))
    attempt = register_unlocking(lock, {request, wide, Purpose::merge, memory.get()});
  if (attempt.region == nullptr) {
    const bool keep = may_keep && devices_.make_room_unlocking(lock, narrow.pages().size());
    attempt =
        register_unlocking(lock, {request, narrow, keep ? Purpose::cache : Purpose::exact, memory.get()});
    if (!keep && !request.exact)
      attempt.why_uncached = refusal != nullptr ? refusal->reason : kOverDeviceBudget;
  }
  if (attempt.region != nullptr) std::ignore = memory.release();
  return conclude(lock, request, attempt);
}

Region& Registrar::conclude(CacheLock& lock, const Request& request, const Attempt& attempt) {
  if (attempt.region == nullptr) fail_to_register(lock, request, attempt);
  if (attempt.why_uncached != nullptr) {
    ++stats_.uncached;
    stats_.uncached_reason = attempt.why_uncached;
    process_uncached().add(attempt.why_uncached,
                           pages_of(request.transfer.address, request.transfer.length).size());
  }
  return *attempt.region;
}

// The order of these steps is what keeps a hit from being stale: see docs/freshness.md.
Registrar::Attempt Registrar::register_unlocking(CacheLock& lock, const Plan& plan) noexcept {
  // 1. Enter the tree, so that any later change to the pages finds the region.
  Region* region = new_region(plan);
  if (region == nullptr) return {nullptr, nullptr, {ENOMEM, "the cache has no memory for its own record"}};

  // 2. Watch, and then pin.
  Attempt attempt;
  plan.device != nullptr ? pin_device_unlocking(lock, *region, attempt)
                         : watch_and_pin_unlocking(lock, *region, plan, attempt);
  const bool pinned = attempt.failure.error == 0;
  if (pinned) {
    attempt.region = region;
    ++stats_.pins;
    stats_.bytes_registered += region->range().size();
    if (plan.device != nullptr) stats_.device_bytes += region->range().size();
    stats_.peak_bytes = std::max(stats_.peak_bytes, budget_.used().bytes + evictor_.delayed_unpins().known());
  }

  // 3. Look again. A change during the pin takes the region from `pinning` to `pinning_uncached`.
  retirement_.invalidate_changed();
  const bool watched = plan.purpose != Purpose::exact;
  if (!watched) attempt.why_uncached = nullptr;
  if (watched && region->state != State::pinning && attempt.why_uncached == nullptr)
    attempt.why_uncached = kChanging.reason;

  // 4. Publish it, or leave it to this one caller.
  const Transfer& transfer = plan.request.transfer;
  const bool is_stale_in_stock =
      pinned && watched && note_missed_request(pages_of(transfer.address, transfer.length));
  if (pinned && watched && attempt.why_uncached == nullptr) {
    publish(*region);
    lookup_.tally().begin(*region, transfer.length, is_stale_in_stock);
  } else {
    retirement_.abandon(*region, watched, pinned);
  }
  if (plan.purpose == Purpose::over_budget) attempt.why_uncached = kOverBudget;
  retirement_.finish_unlocking(lock);
  return attempt;
}

// The region has its caller's reference, and counts against the budget from now.
Region* Registrar::new_region(const Plan& plan) noexcept {
  Region* region = pool_.allocate();
  if (region == nullptr) return nullptr;
  region->become(plan.purpose == Purpose::exact ? State::pinning_uncached : State::pinning);
  if (plan.device != nullptr) {
    RegionExtras* extras = pool_.extras_of(*region);
    if (extras == nullptr) return region->state = State::pinning_uncached, pool_.free(*region), nullptr;
    extras->device = plan.device;
  }
  region->set_spec(plan.spec);
  region->inherited = region->end_announced = false;
  region->end_cause = 0;
  region->over_budget = plan.purpose == Purpose::over_budget;
  region->traits =
      (plan.device != nullptr ? Region::kOnDevice : 0) | (plan.request.in_one_slot ? Region::kInOneSlot : 0);
  region->charged_pins = plan.device == nullptr && !backend_.pins_on_demand(plan.spec.access) ? 1 : 0;
  ++region->locked_references;
  budget_.charge(region->charge());
  if (region->state == State::pinning) lookup_.insert(*region);
  return region;
}

void Registrar::watch_and_pin_unlocking(CacheLock& lock, Region& region, const Plan& plan,
                                        Attempt& attempt) noexcept {
  const Purpose purpose = plan.purpose;
  const uint64_t unpin_count = budget_.process()->unpin_count();
  const Unlocked unlocked(lock);
  const Refusal* refusal = purpose != Purpose::exact ? watch(*lock.mutex(), region) : nullptr;
  if (refusal != nullptr) attempt.why_uncached = refusal->reason;
  attempt.failure.error = ECANCELED;
  if (refusal != nullptr && purpose == Purpose::merge) return;
  const auto finds_a_driver = [&] {
    if (look_for_gpu_drivers() > plan.drivers_asked) attempt.obstacle = Obstacle::new_driver;
    return attempt.obstacle == Obstacle::new_driver;
  };
  if ((refusal == &kSpecial || refusal == &kUnmapped) && finds_a_driver()) return;

  attempt.failure = pin(region);
  if (attempt.failure.error == EFAULT && finds_a_driver()) return;
  if (refusal == &kUnmapped) {
    attempt.obstacle = Obstacle::unmapped;
  } else if (purpose != Purpose::merge && out_of_room(attempt.failure.error)) {
    evict_and_pin_again(*lock.mutex(), region, unpin_count, attempt);
  }
  if (attempt.failure.error == 0 && purpose != Purpose::exact && refusal == nullptr)
    attempt.why_uncached = backend_.why_not_keep(region, region.entry->handle());
}

// The ids were read before the pin, and are read again after it. Only device memory makes room for more.
void Registrar::pin_device_unlocking(CacheLock& lock, Region& region, Attempt& attempt) noexcept {
  constexpr int kMostRounds = 16;
  for (int round = 0; round < kMostRounds; ++round) {
    {
      const Unlocked unlocked(lock);
      attempt.failure = pin(region);
      if (attempt.failure.error == 0) {
        attempt.why_uncached = region.device()->unchanged(region.spec().bytes)
                                   ? backend_.why_not_keep(region, region.entry->handle())
                                   : kChanging.reason;
      }
    }
    const bool made_room = attempt.failure.error == ENOSPC
                               ? evictor_.evict_one_unlocking(lock)
                               : attempt.failure.error == ENOMEM &&
                                     devices_.evict_unlocking(lock, region.range().size() << round);
    if (!made_room) return;
  }
}

// At a limit on watches, an idle region gives up its watch. Another thread may take that first.
const Refusal* Registrar::watch(std::mutex& mutex, const Region& region) noexcept {
  constexpr int kMostEvictions = 4;
  // A device that pages on demand follows a file's changes by itself.
  const Sharing sharing = backend_.pins_on_demand(region.access) ? Sharing::trusted : Sharing::probed;
  for (int evictions = 0;; ++evictions) {
    const Refusal* refusal =
        lookup_.changes().subscription().watch(region.range(), reinterpret_cast<uintptr_t>(&region), sharing);
    if (refusal == nullptr || refusal->code != ENOSPC || evictions == kMostEvictions) return refusal;
    CacheLock lock(mutex);
    if (!evictor_.evict_one_unlocking(lock)) return refusal;
  }
}

// Each round evicts twice as much as the last. Other threads may take the room, or keep making a little, so
// the rounds are counted. `unpin_count` is the process's, from before the pin that failed.
void Registrar::evict_and_pin_again(std::mutex& mutex, Region& region, uint64_t unpin_count,
                                    Attempt& attempt) noexcept {
  constexpr int kMostRounds = 32;
  constexpr int kMostShortRounds = 8;  // those that freed less than they wanted
  const uint64_t bytes = region.charge().bytes;
  const uint64_t system_limit = backend_.has(PINDOWN_BACKEND_LOCKS_MEMORY) ? pin_limit() : UINT64_MAX;
  const ProcessBudget& process = *budget_.process();
  Amount for_memory{bytes, 1};
  Amount for_slot{0, 1};
  attempt.obstacle = Obstacle::no_room;
  for (int round = 0, short_rounds = 0; round < kMostRounds && short_rounds < kMostShortRounds; ++round) {
    const bool lacks_memory = attempt.failure.error == ENOMEM;
    Amount& wanted = lacks_memory ? for_memory : for_slot;
    CacheLock lock(mutex);
    // If the cache has had more than the limit pinned, it is exempt, as a ring that root has made stays.
    if (lacks_memory && bytes > system_limit && stats_.peak_bytes <= system_limit) {
      attempt.obstacle = Obstacle::too_large;
      return;
    }
    const Amount freed = evictor_.evict_after_refusal_unlocking(lock, wanted);
    lock.unlock();
    if (process.unpin_count() == unpin_count) return;

    unpin_count = process.unpin_count();
    attempt.failure = pin(region);
    if (!out_of_room(attempt.failure.error)) return;
    if (!freed.covers(wanted)) ++short_rounds;
    uint64_t& doubled = lacks_memory ? wanted.bytes : wanted.regions;
    doubled = std::min(doubled, UINT64_MAX / 2) * 2;
  }
}

// It replaces the regions that it covers, unless it will itself end at its release.
void Registrar::publish(Region& region) noexcept {
  const RegionSpec spec = region.spec();
  if (region.overlapped)
    stats_.merges +=
        retirement_.retire_overlapping(region.range(), PINDOWN_END_MERGED, [&](const Region& other) {
          return !region.over_budget && other.state == State::cached && spec.covers(other.spec());
        });
  region.become(State::cached);
  lookup_.publish(region);
  policy_.add(region);
  if (region.has(Region::kOnDevice)) devices_.add(region);
}

void Registrar::fail_too_long(CacheLock& lock, uint64_t bytes) {
  constexpr uint64_t kGiB = uint64_t{1} << 30;
  ++stats_.failures;
  lock.unlock();
  const uint64_t most = backend_.max_length();
  fail(E2BIG, "cannot register ", bytes, " bytes: the backend's registrations are ",
       most % kGiB == 0 ? text_of(most / kGiB, " GiB") : text_of(most, " bytes"), " at most");
}

void Registrar::fail_over_hard_limit(CacheLock& lock, uint64_t bytes) {
  ++stats_.failures;
  const Limits limits = budget_.limits();
  const Amount used = budget_.used();
  const uint64_t delayed = evictor_.delayed_unpins().known();
  lock.unlock();
  const std::string start = text_of("cannot register ", bytes, " bytes: ");
  if (limits.regions.forbids(used.regions + 1) && !limits.bytes.forbids(bytes))
    fail(ENOMEM, start, "PINDOWN_MAX_REGIONS is ", limits.regions.most, ", and ", used.regions,
         " are in use");
  const std::string held_back =
      text_of("; the kernel holds ", delayed, " more that were unpinned, until pending requests complete");
  fail(ENOMEM, start, "PINDOWN_MAX_BYTES is ", limits.bytes.most, ", and ", used.bytes, " are in use",
       delayed != 0 ? held_back : "");
}

void Registrar::fail_to_register(CacheLock& lock, const Request& request, const Attempt& attempt) {
  ++stats_.failures;
  lock.unlock();
  const auto [error, backend_text] = attempt.failure;
  std::string cause = errno_text(error);
  if (backend_text != nullptr) {
    cause += text_of("; ", backend_text);
  } else if (attempt.obstacle == Obstacle::unmapped) {
    cause += text_of("; ", kUnmapped.reason);
  }
  if (attempt.obstacle == Obstacle::too_large) cause += "; it can never fit, as " + describe_pin_limit();
  if (attempt.obstacle == Obstacle::no_room && error == ENOMEM) {
    const uint64_t elsewhere = budget_.process()->bytes_out_of_reach(evictor_);
    cause += elsewhere == 0
                 ? "; no idle region is left to evict"
                 : text_of("; other caches have ", elsewhere, " idle bytes that only they may unpin");
    cause += ", and " + describe_pin_limit();
  }
  const Transfer& transfer = request.transfer;
  if (request.dmabuf != nullptr)
    fail(error, "cannot register ", transfer.length, " bytes of the dmabuf: ", cause);
  fail(error, "cannot register ", transfer.length, " bytes at ", transfer.bytes().pointer(), ": ", cause);
}

}  // namespace pindown::detail
