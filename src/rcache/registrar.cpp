#include "rcache/registrar.hpp"

#include <sys/mman.h>

#include "base/error.hpp"
#include "device/gpu_drivers.hpp"
#include "notify/maps/mappings.hpp"
#include "rcache/merge.hpp"
#include "rcache/plain_references.hpp"
#include "rcache/registry.hpp"
#include "recycle/registered_marks.hpp"

namespace pindown::detail {

using State = Region::State;

namespace {

constexpr const char* kOverBudget = "it did not fit in the budget (raise PINDOWN_MAX_BYTES or ulimit -l)";
constexpr const char* kOverDeviceBudget =
    "it did not fit in the budget for device memory (raise PINDOWN_MAX_DEVICE_BYTES)";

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
  const Amount size = charge_for(wanted);
  const bool fits = evictor_.fits(size);
  budget_.look_at_a_miss_unlocking(lock, size.bytes, !fits);
  RegionSpec wider = wanted;
  if (!request.piece.empty()) {
    wider.bytes = request.piece;
    evictor_.make_room_unlocking(lock, charge_for(wider));
  } else if (may_merge) {
    wider = plan_merge(lookup_.index(), lookup_.references(), wanted,
                       {request.bounds, longest_merge(), policy_.now(), merge_rights_});
  }
  if (!wanted.covers(wider) && evictor_.fits(charge_for(wider))) {
    const Attempt attempt = register_unlocking(lock, {request, wider, Purpose::merge});
    if (attempt.is_settled()) return conclude(lock, request, attempt);
  }
  Plan plan{request, wanted, request.exact ? Purpose::exact : Purpose::cache, nullptr, drivers_asked};
  if (!fits) {
    const Attempt trial = try_suspect_page_unlocking(lock, plan);
    if (trial.outcome.error != 0) return conclude(lock, request, trial);
  }
  return conclude(lock, request, make_room_and_register_unlocking(lock, plan));
}

// Nothing is evicted for a request that the backend would refuse anyway. So if a page is unmapped or cannot
// be written, the backend is first asked about that one alone. The monitor's knowledge is quicker than the
// kernel's, but does not tell which pages can be written.
Registrar::Attempt Registrar::try_suspect_page_unlocking(CacheLock& lock, const Plan& plan) noexcept {
  const size_t harmless = std::clamp<uint64_t>(budget_.configured().bytes / 16, 64 << 10, 1 << 20);
  const Range pages = plan.spec.pages();
  if (backend_.pins_on_demand(plan.spec.access) || budget_.limits().forbid(charge_for(plan.spec)) ||
      (pages.size() <= harmless && lookup_.changes().subscription().knows_of(pages)))
    return {};
  Plan trial = {plan.request, plan.spec, Purpose::trial, nullptr, plan.drivers_asked};
  const bool has_room = !budget_.limits().forbid(budget_.used() + Amount{page_size(), 1});
  bool is_mapped = true;
  {
    const Unlocked unlocked(lock);
    const Range page = Mappings().first_unwritable(pages);
    // A pin that may well succeed must keep to a hard limit.
    if (page.empty() || (!has_room && (plan.spec.access & kWriteRights) == 0 && is_readable(page.begin)))
      return {};
    trial.spec.bytes = page.intersection(plan.spec.bytes);
    is_mapped = raw_syscall(SYS_msync, page.begin, page.size(), MS_ASYNC) != -ENOMEM;
  }
  Attempt attempt = register_unlocking(lock, trial);
  if (Region* region = attempt.region) {
    --region->locked_references;
    retirement_.unpin_if_idle_unlocking(lock, *region);
  }
  if (attempt.region != nullptr || (is_mapped && out_of_room(attempt.outcome.error))) return {};
  if (!is_mapped && attempt.obstacle == Obstacle::none) attempt.obstacle = Obstacle::unmapped;
  return attempt;
}

Registrar::Attempt Registrar::make_room_and_register_unlocking(CacheLock& lock, Plan& plan) {
  const Amount size = charge_for(plan.spec);
  const Evictor::Room room = evictor_.make_room_unlocking(lock, size);
  if (room == Evictor::Room::over_soft_limit && plan.purpose == Purpose::cache)
    plan.purpose = Purpose::over_budget;
  if (room != Evictor::Room::over_hard_limit) return register_unlocking(lock, plan);

  // That limit is not for a GPU's memory.
  if (const Unlocked unlocked(lock); look_for_gpu_drivers() > plan.drivers_asked)
    return {.outcome = {}, .obstacle = Obstacle::new_driver};
  if (lookup_.has_news_for(plan.request)) return {.outcome = {}, .obstacle = Obstacle::twin};
  fail_over_hard_limit(lock, size.bytes);
}

// It tries whole allocations, and then only the bytes that were asked for. Nothing is merged.
Region* Registrar::device_miss_unlocking(CacheLock& lock, const Request& request,
                                         std::unique_ptr<DeviceMemory>& memory) {
  constexpr size_t kSweptForAMiss = 64;
  const Transfer& transfer = request.transfer;
  ++stats_.misses;
  if (transfer.length > backend_.max_length()) fail_too_long(lock, transfer.length);
  devices_.sweep_unlocking(lock, kSweptForAMiss);
  const bool is_full = evictor_.make_room_unlocking(lock, {0, 1}) == Evictor::Room::over_hard_limit;
  if (lookup_.has_news_for(request))
    return conclude(lock, request, {.outcome = {}, .obstacle = Obstacle::twin});
  if (is_full) fail_over_hard_limit(lock, 0);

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
  if (!attempt.is_settled()) {
    const bool keep = may_keep && devices_.make_room_unlocking(lock, narrow.pages().size());
    attempt =
        register_unlocking(lock, {request, narrow, keep ? Purpose::cache : Purpose::exact, memory.get()});
    if (!keep && !request.exact)
      attempt.why_uncached = refusal != nullptr ? refusal->reason : kOverDeviceBudget;
  }
  if (attempt.region != nullptr) std::ignore = memory.release();
  return conclude(lock, request, attempt);
}

Region* Registrar::conclude(CacheLock& lock, const Request& request, const Attempt& attempt) {
  if (attempt.obstacle >= Obstacle::new_driver) {
    --stats_.misses;
    return nullptr;
  }
  if (attempt.region == nullptr) fail_to_register(lock, request, attempt);
  if (attempt.why_uncached != nullptr) {
    ++stats_.uncached;
    stats_.uncached_reason = attempt.why_uncached;
    process_uncached().add(attempt.why_uncached,
                           pages_of(request.transfer.address, request.transfer.length).size());
  }
  return attempt.region;
}

// The order of these steps is what keeps a hit from being stale: see docs/freshness.md.
Registrar::Attempt Registrar::register_unlocking(CacheLock& lock, const Plan& plan) noexcept {
  Attempt attempt;
  // 1. Enter the index, so that any later change to the pages finds the region.
  Region* region = new_record(plan);
  while (region == nullptr && plan.purpose != Purpose::merge && evictor_.evict_one_unlocking(lock))
    region = new_record(plan);
  if (region == nullptr) {
    attempt.outcome = {ENOMEM, "the cache has no memory for its own record"};
    return attempt;
  }
  if (plan.purpose != Purpose::trial && lookup_.has_news_for(plan.request)) {
    pool_.free(*region);
    attempt.obstacle = Obstacle::twin;
    return attempt;
  }
  const uint64_t turn = ++pins_begun_;
  const bool weighs =
      pins_begun_ == pins_ended_ + 1 && plan.device == nullptr && may_cost_huge_pages(plan.spec);
  begin(*region, plan);

  // 2. Watch, and then pin.
  {
    const Unlocked unlocked(lock);
    plan.device != nullptr ? pin_device(*region, plan, attempt)
                           : watch_and_pin(*lock.mutex(), *region, plan, weighs, attempt);
  }
  ++pins_ended_;
  const bool pinned = attempt.outcome.error == 0;
  if (pinned) {
    region->extra_pages =
        turn == pins_begun_ ? attempt.outcome.extra_pages : 0;  // or it has weighed another too
    if (region->extra_pages != 0) budget_.charge({region->extra_pages * page_size(), 0});
    attempt.region = region;
    ++stats_.pins;
    stats_.bytes_registered += region->range().size();
    if (plan.device != nullptr) stats_.device_bytes += region->range().size();
    stats_.peak_bytes = std::max(stats_.peak_bytes, budget_.used().bytes + evictor_.delayed_unpins().known());
  }

  // 3. Look again. A change during the pin takes the region from `pinning` to `pinning_uncached`.
  retirement_.invalidate_changed();
  const bool watched = plan.purpose < Purpose::exact;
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

// Null if there is no memory.
Region* Registrar::new_record(const Plan& plan) noexcept {
  Region* region = pool_.allocate();
  if (region == nullptr) return nullptr;
  region->become(State::pinning_uncached);
  if ((plan.device == nullptr && plan.spec.iova_offset == 0) || pool_.extras_of(*region) != nullptr)
    return region;
  pool_.free(*region);
  return nullptr;
}

// The region has its caller's reference, and counts against the budget from now.
void Registrar::begin(Region& region, const Plan& plan) noexcept {
  if (plan.device != nullptr) region.extras.load()->device = plan.device;
  region.set_spec(plan.spec);
  region.inherited = region.end_announced = false;
  region.end_cause = 0;
  region.extra_pages = 0;
  region.over_budget = plan.purpose == Purpose::over_budget;
  region.traits =
      (plan.device != nullptr ? Region::kOnDevice : 0) | (plan.request.in_one_slot ? Region::kInOneSlot : 0);
  region.charged_pins = plan.device == nullptr && !backend_.pins_on_demand(plan.spec.access) ? 1 : 0;
  lookup_.references().settle(region);
  ++region.locked_references;
  budget_.charge(region.charge());
  if (plan.purpose >= Purpose::exact) return;
  region.become(State::pinning);
  lookup_.insert(region);
}

// The kernel charges a huge page to its first pin alone.
bool Registrar::may_cost_huge_pages(const RegionSpec& spec) const noexcept {
  const auto is_first_near = [&](uintptr_t address) {
    const uintptr_t mask = transparent_huge_page_size() - 1;
    return !lookup_.index().has_overlap({address & ~mask, address | mask}, spec.iova_offset);
  };
  return budget_.counts_huge_pages() &&
         (is_first_near(spec.bytes.begin) || is_first_near(spec.bytes.end - 1));
}

void Registrar::watch_and_pin(std::mutex& mutex, Region& region, const Plan& plan, bool weighs,
                              Attempt& attempt) noexcept {
  const Purpose purpose = plan.purpose;
  const Refusal* refusal = purpose < Purpose::exact ? watch(mutex, region) : nullptr;
  if (refusal != nullptr) attempt.why_uncached = refusal->reason;
  attempt.outcome.error = ECANCELED;
  if (refusal != nullptr && purpose == Purpose::merge) return;
  const auto finds_a_driver = [&] {
    if (look_for_gpu_drivers() > plan.drivers_asked) attempt.obstacle = Obstacle::new_driver;
    return attempt.obstacle == Obstacle::new_driver;
  };
  if ((refusal == &kSpecial || refusal == &kUnmapped || purpose == Purpose::trial) && finds_a_driver())
    return;

  const bool may_keep = purpose < Purpose::exact && refusal == nullptr;
  const bool may_share = may_keep && backend_.may_share_pages(region.access);
  const bool stays_shared = may_share && !unshare_pages(region.range());
  const bool may_evict = purpose != Purpose::merge && purpose != Purpose::trial && refusal != &kUnmapped;
  attempt.outcome =
      pinner_.pin({backend_, region, region.entry->handle(), region.entry->keys(), may_evict, weighs});
  if (attempt.outcome.error == EFAULT && finds_a_driver()) return;
  if (refusal == &kUnmapped) attempt.obstacle = Obstacle::unmapped;
  if (attempt.outcome.error != 0 || !may_keep) return;
  attempt.why_uncached = stays_shared || (may_share && !no_write_copies(region.range()))
                             ? kPageMayBeCopied
                             : backend_.why_not_keep(region, region.entry->handle());
}

// The ids were read before the pin, and are read again after it.
void Registrar::pin_device(Region& region, const Plan& plan, Attempt& attempt) noexcept {
  attempt.outcome = pinner_.pin({backend_, region, region.entry->handle(), region.entry->keys()});
  if (attempt.outcome.error != 0) return;
  attempt.why_uncached = plan.device->unchanged(region.spec().bytes)
                             ? backend_.why_not_keep(region, region.entry->handle())
                             : kChanging.reason;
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

// It replaces the idle regions that it covers, unless it will itself end at its release.
void Registrar::publish(Region& region) noexcept {
  const RegionSpec spec = region.spec();
  if (region.overlapped)
    stats_.merges += retirement_.retire_overlapping(
        region.range(), spec.iova_offset, PINDOWN_END_MERGED, [&](const Region& other) {
          return !region.over_budget && other.state == State::cached && spec.covers(other.spec()) &&
                 !lookup_.references().held(other);
        });
  constexpr size_t kLeastBulky = size_t{1} << 20;
  if (region.charged_pins != 0 && region.range().size() > std::max(budget_.wall() / 4, kLeastBulky))
    region.traits = region.traits | Region::kBulky;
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
  if (limits.bytes.forbids(bytes))
    fail(E2BIG, start, "it can never fit, as PINDOWN_MAX_BYTES is ", limits.bytes.most);
  if (limits.regions.forbids(used.regions + 1))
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
  const int error = attempt.outcome.error;
  std::string cause = pinner_.describe(attempt.outcome);
  if (attempt.obstacle == Obstacle::unmapped && attempt.outcome.backends_text == nullptr)
    cause += text_of("; ", kUnmapped.reason);
  const Transfer& transfer = request.transfer;
  if (request.dmabuf != nullptr)
    fail(error, "cannot register ", transfer.length, " bytes of the dmabuf: ", cause);
  fail(error, "cannot register ", transfer.length, " bytes at ", transfer.bytes().pointer(), ": ", cause);
}

}  // namespace pindown::detail
