#include "rcache/lookup.hpp"

namespace pindown::detail {

using State = Region::State;

Region* Lookup::search_tree(const Transfer& transfer, Range bounds, size_t steps) const noexcept {
  const auto serves = [&](const IntervalNode& node) {
    return static_cast<const Region&>(node).serves(transfer) && bounds.contains(node.range());
  };
  return static_cast<Region*>(tree_.find_container(transfer.bytes(), steps, serves));
}

// Once the entry is seen open, the reference keeps the region as it is.
bool Lookup::finish_hit(const Region& region, Transfer transfer) noexcept {
  if (region.entry->closed()) return false;
  if (transfer.iova_offset == PINDOWN_INLINE_IN_SPACE) {
    if (!region.has(Region::kInOneSlot)) return false;
    transfer.iova_offset = region.iova_offset;
    transfer.address -= transfer.iova_offset;
  }
  if (!region.serves(transfer) || region.has(Region::kOwnChecks)) return false;
  references_.count_hits(1);
  return true;
}

bool Lookup::hit_through_tree(const Request& request, pindown_region*& referenced) noexcept {
  constexpr size_t kSteps = 256;  // a walk beside a writer could otherwise go round in circles
  const Transfer& transfer = request.transfer;
  const auto serves = [&](const Region& region) {
    return region.serves(transfer) && request.bounds.contains(region.range());
  };
  referenced = nullptr;
  if (!changes_.drained()) return false;
  Region* region = &table_.find(request.in_one_slot ? transfer.by_guest_address() : transfer).region();
  if (region->entry == pool_.null_entry()) return false;  // no hint, so almost surely a miss
  if (!serves(*region)) region = search_tree(transfer, request.bounds, kSteps);
  if (region == nullptr || !references_.take(*region->entry)) return false;
  referenced = region->entry;
  if (!serves(*region)) return false;  // the record may have been reused meanwhile
  references_.count_hits(1);
  return true;
}

Region* Lookup::hit_with_lock(const Transfer& transfer, Range bounds) noexcept {
  Region* region = search_tree(transfer, bounds, SIZE_MAX);
  if (region == nullptr) return nullptr;
  ++region->locked_references;
  // A rival for its keys may have gone since it was published.
  const LookupEntry& hinted =
      table_.find(region->has(Region::kInOneSlot) ? transfer.by_guest_address() : transfer);
  if (&hinted == pool_.null_entry() && pool_.is_fast(*region)) table_.add(*region, region->range());
  return region;
}

void Lookup::insert(Region& region) noexcept {
  region.overlapped = tree_.insert(region);
  if (!region.overlapped) return;
  tree_.for_each_overlap(region.range(),
                         [](IntervalNode& node) { static_cast<Region&>(node).overlapped = true; });
}

void Lookup::publish(Region& region) noexcept {
  assert(region.state == State::cached);
  uint8_t traits = region.traits | Region::kWasKept;
  if (changes_.subscription().probes_within(region.range())) traits |= Region::kNeedsProbe;
  region.traits = traits;
  region.entry->open(region.whole(), region.has(Region::kOwnChecks));
  if (pool_.is_fast(region)) table_.add(region, region.range());
}

void Lookup::remove(Region& region) noexcept {
  tree_.erase(region);
  if (region.entry->closed()) return;
  region.entry->close();
  if (pool_.is_fast(region)) table_.remove(region);
}

void Lookup::restore_hints(const Region& removed) noexcept {
  if (!removed.overlapped) return;
  const Range range = removed.range();
  tree_.for_each_overlap(range, [&](IntervalNode& node) {
    auto& hidden = static_cast<Region&>(node);
    if (hidden.state == State::cached && hidden.iova_offset == removed.iova_offset && pool_.is_fast(hidden))
      table_.add(hidden, range.intersection(hidden.range()));
  });
}

bool Lookup::consistent() const noexcept {
  bool agree = tree_.valid();
  tree_.for_each_overlap(kAllAddresses, [&](const IntervalNode& node) {
    const auto& region = static_cast<const Region&>(node);
    const bool cached = region.state == State::cached;
    const State hinted = table_.find(region.whole()).region().state;
    agree = agree && (cached || region.state == State::pinning) && region.entry->closed() != cached &&
            (hinted == State::cached || !cached || !pool_.is_fast(region));
  });
  return agree;
}

}  // namespace pindown::detail
