#include "rcache/reference_counts.hpp"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/mman.h>

#include <bit>
#include <chrono>
#include <thread>

#include "base/system.hpp"

namespace pindown::detail {

constinit thread_local size_t thread_counters_offset [[gnu::tls_model("initial-exec")]] = 0;

namespace {

// An exited thread's counters pass to a later thread as they are, since only their sums matter.
std::array<std::atomic<bool>, ReferenceCounts::kThreads> index_taken;
constinit thread_local bool enrolled = false;

void free_index(void* taken) {
  thread_counters_offset = 0;
  static_cast<std::atomic<bool>*>(taken)->store(false);
}

bool membarrier(int command) { return raw_syscall(SYS_membarrier, command, 0, 0) == 0; }

// Registering is slow once a process has several threads, so it happens when the library loads.
pthread_key_t exit_key;
const bool counters_work =
    membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) && pthread_key_create(&exit_key, free_index) == 0;

}  // namespace

void ReferenceCounts::enrol_thread() noexcept {
  if (std::exchange(enrolled, true) || !counters_work) return;
  for (size_t index = 1; index < kThreads; ++index) {
    if (index_taken[index].exchange(true)) continue;
    if (pthread_setspecific(exit_key, &index_taken[index]) == 0) {
      thread_counters_offset = index * sizeof(ThreadCounters);
    } else {
      index_taken[index] = false;
    }
    return;
  }
}

void ReferenceCounts::extend_own(std::span<const LookupEntry> entries) noexcept {
  ThreadCounters& counters = own();
  if (thread_counters_offset == 0 || counters.covers(entries.back())) return;
  // A load waits for an earlier store whose address has the same low 12 bits. This offset keeps those bits
  // of a counter and of its entry apart.
  constexpr size_t kSkew = 4 * alignof(ThreadCounters);
  const size_t bytes = std::bit_ceil(std::max(entries.size_bytes(), kSkew));
  const auto memory = reinterpret_cast<uintptr_t>(arena_.allocate(kSkew + bytes, 2 * kSkew));
  if (memory == 0) return;
  // Only a quarter of each block is entries. Huge pages would make the unused rest resident.
  if (const Range pages = pages_of(memory, bytes); bytes > 4 * LookupEntry::kBlockBytes)
    raw_syscall(SYS_madvise, pages.begin, pages.size(), MADV_NOHUGEPAGE);
  const auto first = reinterpret_cast<uintptr_t>(entries.data());
  const ThreadCounters wider{{first, first + bytes}, memory + kSkew - first, {}};
  for (size_t offset = 0; offset < counters.entries.size(); offset += sizeof(LookupEntry)) {
    if (offset % LookupEntry::kBlockBytes >= LookupEntry::kArrayBytes) continue;
    const LookupEntry& entry = entries.data()[offset / sizeof(LookupEntry)];
    // Skipping zeroes leaves untouched the pages of a thread that uses few regions.
    for (const auto count : {&ReferenceCounter::acquired, &ReferenceCounter::released}) {
      if (const uint32_t value = counters.of(entry).*count)
        (wider.of(entry).*count).store(value, std::memory_order_relaxed);
    }
  }
  if (counters.entries.empty()) in_use_[used_++] = &counters;
  counters.entries = wider.entries;
  counters.distance = wider.distance;
}

void ReferenceCounts::barrier() noexcept {
  if (used_ == 0 || (used_ == 1 && in_use_[0] == &own())) return;
  if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return;
  // A seccomp filter came after the library loaded. No store stays unseen for as long as this.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

ReferenceCounts::Usage ReferenceCounts::usage(const Region& region) const noexcept {
  Usage usage{region.locked_references, 0};
  for (const ThreadCounters* counters : in_use()) {
    if (!counters->covers(*region.entry)) continue;
    const ReferenceCounter& counter = counters->of(*region.entry);
    // In this order, so that a hit which acquires and releases is never seen as only releasing.
    const uint32_t released = counter.released.load(std::memory_order_acquire);
    const uint32_t acquired = counter.acquired.load(std::memory_order_relaxed);
    usage.references += acquired - released;
    usage.hits += acquired;
  }
  return usage;
}

uint64_t ReferenceCounts::hits() const noexcept {
  uint64_t hits = 0;
  for (const ThreadCounters* counters : in_use()) hits += counters->hits;
  return hits;
}

void ReferenceCounts::close() noexcept {
  for (ThreadCounters* counters : in_use()) counters->entries = {};
}

}  // namespace pindown::detail
