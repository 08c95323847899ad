#include "rcache/region_pool.hpp"

#include <utility>

namespace pindown::detail {

RegionPool::RegionPool(Arena& arena, size_t expected_regions, size_t further_domains)
    : arena_(arena),
      further_domains_(further_domains),
      addresses_((expected_regions / LookupEntry::kPerBlock + 1) * LookupEntry::kBlockBytes,
                 LookupEntry::kBlockBytes) {
  Region* none = add_region();
  if (none == nullptr || !is_fast(*none)) throw std::bad_alloc();
  none->entry->open(Transfer{});
  none->entry->report_releases(false);
}

// A record rests for a while, so that a release too many finds it free and not another region's.
Region* RegionPool::allocate() noexcept {
  constexpr size_t kResting = 64;
  const bool has_fast_entries = opened_bytes_ < addresses_.range().size() ||
                                (!unused_entries_.empty() && unused_entries_.data() == fast_end_);
  RegionList& list = free_fast_.empty() ? free_slow_ : free_fast_;
  Region* added = list.empty() || (list.size() < kResting && has_fast_entries) ? add_region() : nullptr;
  if (added != nullptr || list.empty()) return added;
  Region& reused = list.front();
  list.pop_front();
  return &reused;
}

void RegionPool::free(Region& region) noexcept {
  region.become(Region::State::free);
  (is_fast(region) ? free_fast_ : free_slow_).push_back(region);
}

RegionExtras* RegionPool::extras_of(Region& region) noexcept {
  if (RegionExtras* extras = region.extras) return extras;
  void* memory =
      arena_.allocate(sizeof(RegionExtras) + further_domains_ * sizeof(DomainKey), alignof(RegionExtras));
  if (memory == nullptr) return nullptr;
  auto* extras = new (memory) RegionExtras;
  extras->region = &region;
  extras->domain_keys = {reinterpret_cast<DomainKey*>(extras + 1), further_domains_};
  return region.extras = extras;
}

Region* RegionPool::add_region() noexcept {
  if (unused_entries_.empty()) {
    LookupEntry* block = add_block();
    if (block == nullptr) return nullptr;
    unused_entries_ = {block, LookupEntry::kPerBlock};
  }
  void* memory = arena_.allocate(sizeof(Region), alignof(Region));
  if (memory == nullptr) return nullptr;
  auto* region = new (memory) Region;
  region->entry = unused_entries_.data();
  region->entry->belong_to(*region);
  unused_entries_ = unused_entries_.subspan(1);
  if (is_fast(*region)) fast_end_ = region->entry + 1;
  return region;
}

LookupEntry* RegionPool::add_block() noexcept {
  constexpr size_t kBytes = LookupEntry::kBlockBytes;
  if (opened_bytes_ == addresses_.range().size())
    return static_cast<LookupEntry*>(arena_.allocate(kBytes, alignof(LookupEntry)));
  if (!addresses_.open(opened_bytes_, kBytes)) return nullptr;
  return reinterpret_cast<LookupEntry*>(addresses_.range().begin +
                                        std::exchange(opened_bytes_, opened_bytes_ + kBytes));
}

}  // namespace pindown::detail
