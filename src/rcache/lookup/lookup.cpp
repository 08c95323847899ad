#include "rcache/lookup/lookup.hpp"

namespace pindown::detail {

using State = Region::State;

namespace {

bool takes(const Region& region, const Request& request) {
  return region.serves(request.transfer) && !region.declines(request.transfer) &&
         request.bounds.contains(region.range());
}

bool needs_own_check(const Region& region) {
  return region.has(Region::kNeedsProbe | Region::kOnDevice | Region::kBulky);
}

}  // namespace

Region* Lookup::search(const Request& request, size_t steps) const noexcept {
  return index_.find_container(request.transfer, steps,
                               [&](const Region& region) { return takes(region, request); });
}

// Once the entry is seen open, the reference keeps the region as it is.
bool Lookup::finish_hit(const Region& region, Transfer transfer) noexcept {
  if (region.entry->closed()) return false;
  if (transfer.iova_offset == PINDOWN_INLINE_IN_SPACE) {
    if (!region.has(Region::kInOneSlot)) return false;
    transfer.iova_offset = region.iova_offset;
    transfer.address -= transfer.iova_offset;
  }
  if (!region.serves(transfer) || region.declines(transfer) ||
      region.has(Region::kNeedsProbe | Region::kOnDevice))
    return false;
  references_.count_hits(1);
  return true;
}

bool Lookup::hit_through_tree(const Request& request, pindown_region*& referenced) noexcept {
  constexpr size_t kSteps = 256;  // a walk beside a writer could otherwise go round in circles
  const Transfer& transfer = request.transfer;
  referenced = nullptr;
  if (!changes_.drained()) return false;
  Region* region = &table_.find(request.in_one_slot ? transfer.by_guest_address() : transfer).region();
  if (region->entry == pool_.null_entry()) return false;  // no hint, so almost surely a miss
  if (!takes(*region, request)) region = search(request, kSteps);
  if (region == nullptr || !references_.take(*region->entry)) return false;
  referenced = region->entry;
  if (!takes(*region, request)) return false;  // the record may have been reused meanwhile
  references_.count_hits(1);
  return true;
}

Region* Lookup::find(const Request& request) const noexcept {
  Region* declining = nullptr;
  Region* found = index_.find_container(request.transfer, SIZE_MAX, [&](Region& region) {
    if (!region.serves(request.transfer) || !request.bounds.contains(region.range())) return false;
    declining = &region;
    return !region.declines(request.transfer);
  });
  return found != nullptr ? found : declining;
}

void Lookup::hit_with_lock(Region& region, const Transfer& transfer) noexcept {
  ++region.locked_references;
  // A rival for its keys may have gone since it was published.
  const LookupEntry& hinted =
      table_.find(region.has(Region::kInOneSlot) ? transfer.by_guest_address() : transfer);
  if (&hinted == pool_.null_entry() && pool_.is_fast(region)) table_.add(region, region.range());
}

const Region* Lookup::find_cover(const Request& request, State state) const noexcept {
  const Transfer& transfer = request.transfer;
  return index_.find_container(transfer, SIZE_MAX, [&](const Region& region) {
    return region.state == state && request.bounds.contains(region.range()) && !region.declines(transfer) &&
           region.spec().covers({transfer.bytes(), transfer.iova_offset, transfer.access});
  });
}

bool Lookup::has_news_for(const Request& request) const noexcept {
  return request.searched_at.value_or(insertions_) != insertions_ &&
         (find_cover(request, State::pinning) != nullptr || find_cover(request, State::cached) != nullptr);
}

void Lookup::stop_declining(Region& region) noexcept {
  region.traits = region.traits & ~Region::kBulky;
  if (!needs_own_check(region)) region.entry->serve(region.spec().bytes.size());
}

void Lookup::insert(Region& region) noexcept {
  ++insertions_;
  region.overlapped = index_.insert(region);
  if (region.overlapped)
    index_.for_each_overlap(region.range(), region.iova_offset,
                            [](Region& other) { other.overlapped = true; });
}

void Lookup::publish(Region& region) noexcept {
  assert(region.state == State::cached);
  uint8_t traits = region.traits | Region::kWasKept;
  if (changes_.subscription().probes_within(region.range())) traits |= Region::kNeedsProbe;
  region.traits = traits;
  region.entry->open(region.whole(), needs_own_check(region));
  if (pool_.is_fast(region)) table_.add(region, region.range());
}

void Lookup::remove(Region& region) noexcept {
  index_.erase(region);
  if (region.entry->closed()) return;
  region.entry->close();
  if (pool_.is_fast(region)) table_.remove(region);
}

void Lookup::restore_hints(const Region& removed) noexcept {
  if (!removed.overlapped) return;
  const Range range = removed.range();
  index_.for_each_overlap(range, removed.iova_offset, [&](Region& hidden) {
    if (hidden.state == State::cached && pool_.is_fast(hidden))
      table_.add(hidden, range.intersection(hidden.range()));
  });
}

bool Lookup::consistent() const noexcept {
  bool agree = index_.valid();
  index_.for_each_overlap(kAllAddresses, std::nullopt, [&](const Region& region) {
    const bool cached = region.state == State::cached;
    const State hinted = table_.find(region.whole()).region().state;
    agree = agree && (cached || region.state == State::pinning) && region.entry->closed() != cached &&
            (hinted == State::cached || !cached || !pool_.is_fast(region));
  });
  return agree;
}

}  // namespace pindown::detail
