#include "notify/shared/witnesses.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include "notify/backstop/backstop.hpp"

namespace pindown::detail {
namespace {

// Before Linux 5.14 only a lock fills a mapping with no risk of a signal.
bool populate(Range pages) {
  const long result = raw_syscall(SYS_madvise, pages.begin, pages.size(), kPopulateRead);
  if (result != -EINVAL) return result == 0;
  const bool locked = raw_syscall(SYS_mlock, pages.begin, pages.size()) == 0;
  raw_syscall(SYS_munlock, pages.begin, pages.size());
  return locked;
}

}  // namespace

Witnesses::Witnesses(Dispatcher& dispatcher, Backstop& backstop)
    : dispatcher_(dispatcher), backstop_(backstop) {
  dispatcher.tell_of_unmaps(*this);
}

Witnesses::Witness* Witnesses::first_in(Range range) noexcept {
  const auto found = witnesses_.upper_bound(range.begin);
  return !range.empty() && found != witnesses_.end() && found->range.begin < range.end ? &*found : nullptr;
}

// The bounds move after the counters, so a thread that finds no witness here sees that it has ended.
Witnesses::Pair Witnesses::next(Range range) noexcept {
  if (!may_have(range)) return {};
  return dispatcher_.with_lock([&]() -> Pair {
    const Witness* witness = first_in(range);
    if (witness == nullptr) return {};
    const Range part = range.intersection(witness->range);
    return {part, witness->mapping.part.begin + (part.begin - witness->range.begin)};
  });
}

// The witness may end during the look. The counters have then moved, whatever the look finds.
void Witnesses::check(Range range) noexcept {
  for (Pair pair; !(pair = next(range)).range.empty(); range.begin = pair.range.end) {
    if (page_map_.all_present(pages_of(pair.witness, pair.range.size()))) continue;
    dispatcher_.with_lock([&] {
      if (Witness* witness = first_in(pair.range)) end(*witness, Origin::shared_file);
    });
  }
}

void Witnesses::check_some() noexcept {
  constexpr size_t kBytes = size_t{64} << 20;
  constexpr size_t kCostOfACall = size_t{1} << 20;
  Range left{next_to_check_, UINTPTR_MAX};
  for (size_t checked = 0; checked < kBytes;) {
    Range part = next(left).range;
    if (part.empty()) {
      left.begin = 0;
      break;
    }
    left.begin = part.end = std::min(part.end, part.begin + kBytes);
    check(part);
    checked += std::max(part.size(), kCostOfACall);
  }
  next_to_check_ = left.begin;
}

const Refusal* Witnesses::add_user(Range part) noexcept {
  const std::lock_guard making(making_);
  if (dispatcher_.with_lock([&] { return impossible_.overlaps(part); }) || !page_map_.open())
    return &kNoWitness;
  while (!part.empty()) {
    const Range gap = dispatcher_.with_lock([&]() -> Range {
      Witness* witness = first_in(part);
      if (witness == nullptr || witness->range.begin > part.begin)
        return being_made_ = {part.begin, witness != nullptr ? witness->range.begin : part.end};
      ++witness->users;
      part.begin = witness->range.end;
      return {};
    });
    if (const Refusal* refusal = gap.empty() ? nullptr : make(gap)) return refusal;
  }
  return nullptr;
}

const Refusal* Witnesses::make(Range gap) noexcept {
  if (most_ == 0) most_ = max_map_count() / 4;
  const auto [count, bytes] = dispatcher_.with_lock([&] { return std::pair(witnesses_.size(), bytes_); });
  if (count >= most_) return &kTooManyWatches;
  rlimit addresses{};  // nearly all of them are left to the program
  getrlimit(RLIMIT_AS, &addresses);
  if (bytes + gap.size() > addresses.rlim_cur / 32) return &kNoWitness;
  const std::optional<Mapping> original = Mappings().covering_in_full(gap);
  if (!original || !original->range.contains(gap) || original->backing == Backing::anonymous)
    return &kChanging;
  // A userfaultfd of the program's may have to supply the pages, and it hears only of its own mapping.
  const long populated = raw_syscall(SYS_madvise, gap.begin, gap.size(), kPopulateRead);
  if (populated != 0 && populated != -EINVAL) return &kNoWitness;
  const SecondMapping mapping = map_again(*original, gap);
  const bool filled = !mapping.whole.empty() && fill(mapping);

  return dispatcher_.with_lock([&]() -> const Refusal* {
    const bool unmapped = std::exchange(being_made_, {}).empty();
    if (mapping.whole.empty() && !unmapped) impossible_.add(gap);
    Witness* witness = filled && !unmapped ? pool_.take() : nullptr;
    if (witness == nullptr) {
      raw_syscall(SYS_munmap, mapping.whole.begin, mapping.whole.size());
      return unmapped ? &kChanging : &kNoWitness;
    }
    witness->range = gap;
    witness->mapping = mapping;
    witness->users = 0;
    witnesses_.insert(*witness);
    bytes_ += mapping.whole.size();
    lowest_ = witnesses_.begin()->range.begin;
    highest_ = witnesses_.rbegin()->range.end;
    return nullptr;
  });
}

// While it allows access, it cannot join another witness, whose lost pages a fault could bring back.
bool Witnesses::fill(const SecondMapping& mapping) noexcept {
  const Range whole = mapping.whole;
  backstop_.disarm_copy(whole);
  raw_syscall(SYS_munlock, whole.begin, whole.size());
  for (const int advice : {MADV_DONTFORK, MADV_DONTDUMP})
    raw_syscall(SYS_madvise, whole.begin, whole.size(), advice);
  return raw_syscall(SYS_mprotect, whole.begin, whole.size(), PROT_READ) == 0 && populate(mapping.part) &&
         raw_syscall(SYS_mprotect, whole.begin, whole.size(), PROT_NONE) == 0;
}

void Witnesses::remove_user(Range range) noexcept {
  if (!may_have(range)) return;
  dispatcher_.with_lock([&] {
    for (Witness* witness = nullptr; (witness = first_in(range)) != nullptr;) {
      range.begin = witness->range.end;
      if (witness->users-- <= 1) end(*witness);
    }
  });
}

// This is at once, since a witness keeps its whole file alive.
void Witnesses::on_change(Range unmapped) noexcept {
  if (being_made_.overlaps(unmapped)) being_made_ = {};
  impossible_.erase_at_least(unmapped);
  while (Witness* witness = first_in(unmapped)) end(*witness);
}

void Witnesses::end(Witness& witness, Origin origin) noexcept {
  dispatcher_.deliver({witness.range, Effect::discard, origin});
  raw_syscall(SYS_munmap, witness.mapping.whole.begin, witness.mapping.whole.size());
  witnesses_.erase(witnesses_.iterator_to(witness));
  bytes_ -= witness.mapping.whole.size();
  pool_.give(&witness);
  lowest_ = witnesses_.empty() ? UINTPTR_MAX : witnesses_.begin()->range.begin;
  highest_ = witnesses_.empty() ? 0 : witnesses_.rbegin()->range.end;
}

}  // namespace pindown::detail
