#include "recycle/block_pages.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <span>

#include "base/descriptor.hpp"

namespace pindown::detail {
namespace {

constexpr size_t kSamples = 8;

// Evenly spread, and short of the ends.
std::array<uintptr_t, kSamples> sample_of(Range block) {
  std::array<uintptr_t, kSamples> addresses{};
  for (size_t i = 0; i < kSamples; ++i)
    addresses[i] = (block.begin + block.size() / (2 * kSamples) * (2 * i + 1)) & -sizeof(uint64_t);
  return addresses;
}

const bool has_several_nodes = [] {
  std::array<char, 2> start{'0', '\n'};
  open_to_read("/sys/devices/system/node/online").read(start.data(), start.size());
  return start[1] != '\n';
}();

}  // namespace

// Only private anonymous memory takes the first advice.
bool reset_mapping(Range block) noexcept {
  const Range pages = pages_of(block.begin, block.size());
  const auto advise = [&](int advice) { return madvise(pages.pointer(), pages.size(), advice) == 0; };
  const int error = errno;
  const bool is_plain = advise(MADV_WIPEONFORK) && advise(MADV_KEEPONFORK) && advise(MADV_DOFORK) &&
                        advise(MADV_DODUMP) &&
                        mprotect(pages.pointer(), pages.size(), PROT_READ | PROT_WRITE) == 0;
  errno = error;
  return is_plain;
}

bool is_resident(Range block) noexcept {
  std::array<unsigned char, 1024> answers;
  for (Range left = pages_of(block.begin, block.size()); !left.empty();) {
    const size_t count = std::min(answers.size(), left.size() / page_size());
    if (raw_syscall(SYS_mincore, left.begin, count * page_size(), answers.data()) != 0 ||
        !std::ranges::all_of(std::span(answers).first(count), [](int answer) { return (answer & 1) != 0; }))
      return false;
    left.begin += count * page_size();
  }
  return true;
}

bool is_sparse(Range block) noexcept {
  const auto has_only_zeros = [&](uintptr_t address) {
    const size_t words = std::min(page_size(), block.end - address) / sizeof(uint64_t);
    return std::ranges::all_of(std::span(reinterpret_cast<const uint64_t*>(address), words),
                               [](uint64_t word) { return word == 0; });
  };
  return static_cast<size_t>(std::ranges::count_if(sample_of(block), has_only_zeros)) > kSamples / 2;
}

// The sample is aligned, so that it gets a huge page if it is large enough. The thread's own clock leaves out
// the time for which it was not running.
double nanoseconds_a_new_byte(size_t sample) noexcept {
  const auto thread_time = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return 1e9 * static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec);
  };
  constexpr int kRounds = 3;
  const double start = thread_time();
  for (int round = 0; round < kRounds; ++round) {
    const auto mapped = reinterpret_cast<uintptr_t>(map_pages(2 * sample));
    if (mapped == 0) return 0;
    const uintptr_t begin = (mapped + sample - 1) / sample * sample;
    raw_syscall(SYS_madvise, begin, sample, MADV_HUGEPAGE);
    for (size_t offset = 0; offset < sample; offset += page_size())
      *reinterpret_cast<volatile char*>(begin + offset) = 1;
    raw_syscall(SYS_munmap, mapped, 2 * sample);
  }
  return (thread_time() - start) / kRounds / static_cast<double>(sample);
}

int current_node() noexcept {
  unsigned node = 0;
  if (has_several_nodes) raw_syscall(SYS_getcpu, nullptr, &node, nullptr);
  return static_cast<int>(node);
}

// A container may forbid the question. The freeing thread's node is then the best guess.
bool lies_on_node(Range block, int node) noexcept {
  if (!has_several_nodes) return true;
  std::array<int, kSamples> nodes{};
  return raw_syscall(SYS_move_pages, 0, kSamples, sample_of(block).data(), nullptr, nodes.data(), 0) != 0 ||
         std::ranges::all_of(nodes, [&](int found) { return found == node || found < 0; });
}

}  // namespace pindown::detail
