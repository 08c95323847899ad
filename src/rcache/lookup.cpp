#include "rcache/lookup.hpp"

namespace pindown::detail {

using State = Region::State;

Region* Lookup::search_tree(const Transfer& transfer, Range bounds, size_t steps) const noexcept {
  const auto serves = [&](const IntervalNode& node) {
    return static_cast<const Region&>(node).serves(transfer) && bounds.contains(node.range());
  };
  return static_cast<Region*>(tree_.find_container(transfer.bytes(), steps, serves));
}

bool Lookup::hit_through_tree(const Transfer& transfer, pindown_region*& referenced, Range bounds) noexcept {
  constexpr size_t kSteps = 256;  // a walk beside a writer could otherwise go round in circles
  referenced = nullptr;
  if (!changes_.drained()) return false;
  Region* region = &table_.find(transfer.address).region();
  if (!region->serves(transfer) || !bounds.contains(region->range()))
    region = search_tree(transfer, bounds, kSteps);
  if (region == nullptr || !pool_.is_fast(*region) || !reference(*region->entry, transfer, true, referenced))
    return false;
  return bounds.contains(region->range()) ||
         (uncount_hit(), false);  // the record may have been reused meanwhile
}

Region* Lookup::hit_with_lock(const Transfer& transfer, Range bounds) noexcept {
  Region* region = search_tree(transfer, bounds, SIZE_MAX);
  if (region != nullptr) ++region->locked_references;
  return region;
}

void Lookup::publish(Region& region) noexcept {
  assert(region.state == State::cached);
  uint8_t traits = region.traits | Region::kWasKept;
  if (changes_.needs_own_probe(region.range())) traits |= Region::kNeedsProbe;
  if (changes_.subscription().needs_file_check(region.range())) traits |= Region::kNeedsFileCheck;
  region.traits = traits;
  region.entry->open(region.spec(), region.has(Region::kOwnChecks));
  if (region.has(Region::kNeedsFileCheck)) region.entry->check_releases();
  if (pool_.is_fast(region)) table_.add(region, region.range());
}

void Lookup::mark_exposed() noexcept {
  tree_.for_each_overlap(kAllAddresses, [&](IntervalNode& node) {
    auto& region = static_cast<Region&>(node);
    if (region.state != State::cached || !changes_.needs_own_probe(region.range())) return;
    region.traits = region.traits | Region::kNeedsProbe;
    region.entry->leave_to_region();
  });
}

void Lookup::remove(Region& region) noexcept {
  tree_.erase(region);
  if (region.entry->closed()) return;
  region.entry->close();
  if (pool_.is_fast(region)) table_.remove(region);
}

void Lookup::restore_hints(Range range) noexcept {
  tree_.for_each_overlap(range, [&](IntervalNode& node) {
    auto& hidden = static_cast<Region&>(node);
    if (hidden.state == State::cached && pool_.is_fast(hidden))
      table_.add(hidden, range.intersection(hidden.range()));
  });
}

bool Lookup::consistent() const noexcept {
  bool agree = tree_.valid();
  tree_.for_each_overlap(kAllAddresses, [&](const IntervalNode& node) {
    const auto& region = static_cast<const Region&>(node);
    const bool cached = region.state == State::cached;
    const State hinted = table_.find(region.begin).region().state;
    agree = agree && (cached || region.state == State::pinning) && region.entry->closed() != cached &&
            (hinted == State::cached || !cached || !pool_.is_fast(region));
  });
  return agree;
}

}  // namespace pindown::detail
