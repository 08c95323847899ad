#include "rcache/reference_counts.hpp"

#include <linux/membarrier.h>
#include <sys/mman.h>

#include <bit>
#include <chrono>
#include <thread>

#include "base/system.hpp"
#include "base/thread_word.hpp"

namespace pindown::detail {

namespace {

// An exited thread's counters pass to a later thread as they are, since only their sums matter.
std::array<std::atomic<bool>, ReferenceCounts::kThreads> index_taken;

// Where the calling thread's part is in every cache, in bytes. The part at 0 covers no entry, which sends a
// thread that has none of its own to the locked path.
const ThreadWord own_part([](void* offset) {
  index_taken[reinterpret_cast<uintptr_t>(offset) / sizeof(pindown_inline_thread)] = false;
});

bool membarrier(int command) { return raw_syscall(SYS_membarrier, command, 0, 0) == 0; }

// Registering is slow once a process has several threads, so it happens when the library loads.
const bool counters_work = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) && own_part.works();

}  // namespace

ReferenceCounts::ReferenceCounts(pindown_inline_cache& shared, Arena& arena)
    : shared_(shared), arena_(arena) {
  shared.thread_word = own_part.distance();
}

void ReferenceCounts::enrol_thread() noexcept {
  if (own_part.get() != 0 || !counters_work) return;
  for (size_t index = 1; index < kThreads; ++index) {
    if (!index_taken[index] && !index_taken[index].exchange(true))
      return own_part.set(index * sizeof(Thread));
  }
}

void ReferenceCounts::extend_own(std::span<const LookupEntry> entries) noexcept {
  Thread& thread = own();
  if (own_part.get() == 0 || thread.covered >= entries.size_bytes()) return;
  // A load waits for an earlier store whose address has the same low 12 bits. This offset keeps those bits
  // of a counter and of its entry apart.
  constexpr size_t kSkew = 512;
  const size_t bytes = std::bit_ceil(std::max(entries.size_bytes(), kSkew));
  const auto memory = reinterpret_cast<uintptr_t>(arena_.allocate(kSkew + bytes, 2 * kSkew));
  if (memory == 0) return;
  // Only a sixth of each block is entries. Huge pages would make the unused rest resident.
  if (const Range pages = pages_of(memory, bytes); bytes > 4 * LookupEntry::kBlockBytes)
    raw_syscall(SYS_madvise, pages.begin, pages.size(), MADV_NOHUGEPAGE);
  const std::span old(pindown_inline_count_at(&thread, 0), thread.covered / sizeof(pindown_inline_count));
  auto* wider = reinterpret_cast<pindown_inline_count*>(memory + kSkew);
  for (size_t block = 0; block < old.size(); block += LookupEntry::kWordsInABlock) {
    for (size_t i = block; i < std::min(block + LookupEntry::kPerBlock, old.size()); ++i) {
      // Skipping zeroes leaves untouched the pages of a thread that uses few regions.
      if ((old[i].acquired | old[i].released) != 0) wider[i] = old[i];
    }
  }
  if (thread.covered == 0) in_use_[used_++] = &thread;
  thread.counts = reinterpret_cast<char*>(wider);
  thread.covered = bytes;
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

ReferenceCounts::Usage ReferenceCounts::usage(const Region& region) const noexcept {
  Usage usage{region.locked_references, 0};
  for (const Thread* thread : in_use()) {
    const pindown_inline_count* count = count_of(*thread, *region.entry);
    if (count == nullptr) continue;
    // In this order, so that a hit which acquires and releases is never seen as only releasing.
    const uint32_t released = __atomic_load_n(&count->released, __ATOMIC_ACQUIRE);
    const uint32_t acquired = __atomic_load_n(&count->acquired, __ATOMIC_RELAXED);
    usage.references += acquired - released;
    usage.hits += acquired;
  }
  return usage;
}

uint64_t ReferenceCounts::hits() const noexcept {
  uint64_t hits = 0;
  for (const Thread* thread : in_use()) hits += __atomic_load_n(&thread->hits, __ATOMIC_RELAXED);
  return hits;
}

void ReferenceCounts::close() noexcept {
  for (Thread* thread : in_use()) thread->covered = 0;
}

}  // namespace pindown::detail
