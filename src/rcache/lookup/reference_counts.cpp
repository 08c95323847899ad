#include "rcache/lookup/reference_counts.hpp"

#include <linux/membarrier.h>
#include <sys/mman.h>

#include <bit>
#include <chrono>
#include <thread>

#include "base/system.hpp"
#include "base/thread_word.hpp"
#include "rcache/registry.hpp"

namespace pindown::detail {

namespace {

// An ended thread's counters can pass to a later thread as they are, since only their sums matter.
std::array<std::atomic<bool>, ReferenceCounts::kThreads> index_taken;
std::atomic<size_t> indexes_taken;

// Where the calling thread's part is in every cache, in bytes. The part at 0 covers no entry, which sends a
// thread that has none of its own to the locked path.
const ThreadWord own_part([](void* offset) {
  const size_t index = reinterpret_cast<uintptr_t>(offset) / sizeof(pindown_inline_thread);
  note_end_of_thread(index);
  index_taken[index] = false;
  --indexes_taken;
});

bool membarrier(int command) { return raw_syscall(SYS_membarrier, command, 0, 0) == 0; }

// Registering is slow once a process has several threads, so it happens when the library loads.
const bool counters_work = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) && own_part.works();

// A load waits for an earlier store whose address has the same low 12 bits. This offset keeps those bits of a
// counter and of its entry apart.
constexpr size_t kSkew = 512;

// Calls `visit` with each count that is not zero, and its index. A thread that uses few regions has touched
// few of its pages.
template <typename Visit>
void for_each_count(const pindown_inline_thread& thread, Visit visit) {
  const std::span counts(pindown_inline_count_at(&thread, 0), thread.covered / sizeof(pindown_inline_count));
  for (size_t block = 0; block < counts.size(); block += LookupEntry::kWordsInABlock) {
    for (size_t i = block; i < std::min(block + LookupEntry::kPerBlock, counts.size()); ++i) {
      if ((counts[i].acquired | counts[i].released) != 0) visit(counts[i], i);
    }
  }
}

void free_counts(pindown_inline_thread& thread) {
  if (thread.covered != 0) raw_syscall(SYS_munmap, thread.counts - kSkew, kSkew + thread.covered);
  thread.covered = 0;
}

// A sum just below zero has come from releases too many, and not from a wrap.
bool is_overdrawn(uint32_t references) { return references > UINT32_MAX - UINT16_MAX; }

}  // namespace

ReferenceCounts::ReferenceCounts(pindown_inline_cache& shared) : shared_(shared) {
  shared.thread_word = own_part.distance();
}

void ReferenceCounts::enrol_thread() noexcept {
  if (own_part.get() != 0 || !counters_work) return;
  for (size_t index = 1; index < kThreads && indexes_taken < kThreads - 1; ++index) {
    if (index_taken[index] || index_taken[index].exchange(true)) continue;
    ++indexes_taken;
    return own_part.set(index * sizeof(Thread));
  }
}

void ReferenceCounts::forget_other_threads() noexcept {
  const size_t own = own_part.get() / sizeof(Thread);
  for (size_t index = 1; index < kThreads; ++index) index_taken[index] = index == own;
  indexes_taken = own != 0 ? 1 : 0;
}

void ReferenceCounts::extend_own(std::span<const LookupEntry> entries) noexcept {
  Thread& thread = own();
  if (own_part.get() == 0 || thread.covered >= entries.size_bytes()) return;
  const size_t bytes = std::max(std::bit_ceil(kSkew + entries.size_bytes()), page_size());
  auto* memory = static_cast<char*>(map_pages(bytes));
  if (memory == nullptr) return;
  // Only a sixth of each block is entries. Huge pages would make the unused rest resident.
  if (bytes > 4 * LookupEntry::kBlockBytes) raw_syscall(SYS_madvise, memory, bytes, MADV_NOHUGEPAGE);
  auto* wider = reinterpret_cast<pindown_inline_count*>(memory + kSkew);
  for_each_count(thread, [&](pindown_inline_count count, size_t i) { wider[i] = count; });
  if (thread.covered == 0) in_use_[used_++] = &thread;
  free_counts(thread);
  thread.counts = memory + kSkew;
  thread.covered = bytes - kSkew;
}

// A thread that releases what others acquire gets credit, so that it seldom comes here.
void ReferenceCounts::settle(Region& region) noexcept {
  constexpr uint32_t kCredit = 64;
  constexpr uint32_t kLeaked = 1 << 30;
  const uint32_t references = raw_usage(region).references;
  if (is_overdrawn(references)) {
    region.locked_references -= references;
  } else if (references >= kLeaked) {
    region.is_leaked = true;
  }
  pindown_inline_count* count = count_of(own(), *region.entry);
  if (count == nullptr) return;
  uint32_t moved = count->released - count->acquired;
  if (static_cast<int32_t>(moved) <= 0) return;
  if (region.locked_references - moved >= kMany) moved += kCredit;
  __atomic_store_n(&count->released, count->released - moved, __ATOMIC_RELAXED);
  region.locked_references -= moved;
}

void ReferenceCounts::fold(size_t index) noexcept {
  constexpr ptrdiff_t kMostKept = 4;  // which spare a program that has a thread for each task
  Thread& thread = shared_.threads[index];
  const auto has_ended = [&](const Thread* other) { return !index_taken[other - shared_.threads]; };
  if (thread.covered == 0 || std::ranges::count_if(in_use(), has_ended) < kMostKept) return;
  for_each_count(thread, [&](pindown_inline_count count, size_t i) {
    Region& region = reinterpret_cast<LookupEntry*>(shared_.entries)[i].region();
    region.locked_references += count.acquired - count.released;
    region.locked_hits += count.acquired;
  });
  folded_hits_ += std::exchange(thread.hits, 0);
  free_counts(thread);
  *std::ranges::find(in_use_, &thread) = in_use_[used_ - 1];
  --used_;
}

// The fence pairs with the exchange in enrol_thread: a thread that starts later sees the changed entries.
bool ReferenceCounts::others_may_be_counting() noexcept {
  const Thread* self = &own();
  if (used_ == 0 || (used_ == 1 && in_use_[0] == self)) return false;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return std::ranges::any_of(in_use(), [&](const Thread* thread) {
    return thread != self && index_taken[thread - shared_.threads];
  });
}

void ReferenceCounts::barrier() noexcept {
  if (!others_may_be_counting()) return;
  if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return;
  // A seccomp filter came after the library loaded. No store stays unseen for as long as this.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

// It reads all releases before any acquire, so that no release is seen without its acquire.
ReferenceCounts::Usage ReferenceCounts::raw_usage(const Region& region) const noexcept {
  uint32_t released = 0;
  uint32_t acquired = 0;
  for (const Thread* thread : in_use()) {
    if (const pindown_inline_count* count = count_of(*thread, *region.entry))
      released += __atomic_load_n(&count->released, __ATOMIC_ACQUIRE);
  }
  for (const Thread* thread : in_use()) {
    if (const pindown_inline_count* count = count_of(*thread, *region.entry))
      acquired += __atomic_load_n(&count->acquired, __ATOMIC_ACQUIRE);
  }
  return {region.locked_references + acquired - released, region.locked_hits + acquired};
}

ReferenceCounts::Usage ReferenceCounts::usage(const Region& region) const noexcept {
  const auto [references, hits] = raw_usage(region);
  return {region.is_leaked ? UINT32_MAX : is_overdrawn(references) ? 0 : references, hits};
}

uint64_t ReferenceCounts::hits() const noexcept {
  uint64_t hits = folded_hits_;
  for (const Thread* thread : in_use()) hits += __atomic_load_n(&thread->hits, __ATOMIC_RELAXED);
  return hits;
}

void ReferenceCounts::close() noexcept {
  for (Thread* thread : in_use()) free_counts(*thread);
}

}  // namespace pindown::detail
