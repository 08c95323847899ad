// What a cache's watch on memory adds to the program's own calls. The argument says whether the memory is
// watched, that is, whether the cache holds a region in the same mapping.
#include <unistd.h>

#include "field.hpp"

namespace bench {
namespace {

constexpr size_t kPiece = 64 * kKiB;

void watched_or_not(benchmark::internal::Benchmark* family) { family->Arg(0)->Arg(1)->UseRealTime(); }

// The time is that of mapping, and of the acquire if there is one, as well.
void tax_munmap(benchmark::State& state) {
  const Field field(1);
  field.fill();
  for (auto _ : state) {
    const Memory memory(kPiece, 0);
    memory.data()[0] = 1;
    if (state.range(0) != 0) use(field.peer.ref(), memory.data(), kRequest);
  }
}
BENCHMARK(tax_munmap)->Apply(watched_or_not);

void tax_madvise(benchmark::State& state) {
  const Field field(1);
  field.fill();
  const Memory memory(2 * kPiece, 0);
  if (state.range(0) != 0) use(field.peer.ref(), memory.data() + kPiece, kRequest);
  for (auto _ : state) {
    memory.data()[0] = 1;
    madvise(memory.data(), kPiece, MADV_DONTNEED);
  }
}
BENCHMARK(tax_madvise)->Apply(watched_or_not);

// An allocator hands out the blocks of an arena, and gives each back to the kernel when it is freed. One
// block of the arena is a buffer that is sent all the while.
void tax_purge(benchmark::State& state) {
  constexpr size_t kBlocks = 64;
  const Field field(1);
  const Memory arena((kBlocks + 1) * kPiece, 0);
  char* const buffer = arena.data() + kBlocks / 2 * kPiece;
  Random random(1);
  for (auto _ : state) {
    char* block = arena.data() + (random.next() >> 32) % kBlocks * kPiece;
    if (block >= buffer) block += kPiece;
    for (size_t offset = 0; offset < kPiece; offset += 4 * kKiB) block[offset] = 1;
    madvise(block, kPiece, MADV_DONTNEED);
    if (state.range(0) != 0) use(field.peer.ref(), buffer, kRequest);
  }
}
BENCHMARK(tax_purge)->Apply(watched_or_not);

// The heap grows and shrinks. This moves the break itself, because how often malloc does so depends on the
// holes in the heap, and those differ from one cache to the next.
void tax_heap(benchmark::State& state) {
  const Field field(1);
  field.fill();
  void* resident = std::malloc(kRequest);
  if (state.range(0) != 0) use(field.peer.ref(), resident, kRequest);
  for (auto _ : state) {
    static_cast<char*>(sbrk(kPiece))[kPiece - 1] = 1;
    sbrk(-intptr_t{kPiece});
  }
  std::free(resident);
}
BENCHMARK(tax_heap)->Apply(watched_or_not);

// A hit on this many KiB of shared memory.
void tax_shared_hit(benchmark::State& state) {
  const Field field(1);
  const size_t bytes = state.range(0) * kKiB;
  auto* shared = static_cast<char*>(
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0));
  for (auto _ : state) use(field.peer.ref(), shared, bytes);
  munmap(shared, bytes);
}
BENCHMARK(tax_shared_hit)->Arg(8)->Arg(1024)->UseRealTime();

}  // namespace
}  // namespace bench
