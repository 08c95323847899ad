#include "notify/unseen_changes.hpp"

namespace pindown::detail {

UnseenChanges::UnseenChanges(Pool<RangeSet::Piece>& pool) noexcept
    : stock_regions_(pool), stale_pages_(pool) {
  for (std::optional<RangeSet>& missed : missed_) missed.emplace(pool);
  next_source_ = static_cast<size_t>(Origin::unhooked_code);
  for (const char* name : {"generated code", "io_uring", "a call on a shared file", "other code"})
    origin_named(name);
}

// It calls nothing in libc, where a sanitizer would see the accesses but not what orders them.
Origin UnseenChanges::origin_named(std::string_view name) noexcept {
  name = name.substr(0, sizeof(Source::name) - 1);
  for (size_t index = 0; index < kMostSources; ++index) {
    if (!sources_[index].is_named) continue;
    const volatile char* known = sources_[index].name.data();
    size_t same = 0;
    while (same < name.size() && known[same] == name[same]) ++same;
    if (same == name.size() && known[same] == 0) return static_cast<Origin>(index);
  }
  const size_t index = next_source_++;
  if (index >= kMostSources) return Origin::other_code;
  volatile char* copy = sources_[index].name.data();
  for (const char letter : name) *copy++ = letter;
  sources_[index].is_named = true;
  return static_cast<Origin>(index);
}

// A stock stack takes no notice of a new mapping. What that replaces has had a report of its own.
void UnseenChanges::note(const Change& change, bool is_watched) noexcept {
  if (change.maps()) return;
  if (change.origin > Origin::libc) {
    if (!is_watched) return;
    any_ = true;
    missed_[static_cast<size_t>(change.origin)]->add(change.range);
  } else if (any_) {
    for (std::optional<RangeSet>& missed : missed_) missed->erase_at_least(change.range);
    if (change.origin == Origin::libc) forget_regions_in(change.range);
  }
}

void UnseenChanges::forget_regions_in(Range range) noexcept {
  stock_regions_.for_each_overlap(range, [&](Range region) {
    stock_regions_.erase_at_least(region);
    stale_pages_.erase_at_least(region);
  });
}

void UnseenChanges::note_end(Range region, Range changed) noexcept {
  changed = changed.intersection(region);
  for (size_t index = 0; index < kMostSources; ++index) {
    const Range missed = missed_[index]->first_overlap(changed);
    if (missed.empty()) continue;
    ++sources_[index].changes;
    if (stock_regions_.add(region)) stale_pages_.add(missed.intersection(changed));
    return;
  }
}

// For a request that reaches beyond its region, a stock cache registers all of both anew.
bool UnseenChanges::note_request(Range pages) noexcept {
  if (!stock_regions_.contains(pages)) forget_regions_in(pages);
  const bool is_stale = stale_pages_.overlaps(pages);
  if (is_stale) ++stale_requests_;
  return is_stale;
}

}  // namespace pindown::detail
