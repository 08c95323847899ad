#include "base/arena.hpp"

#include <sys/mman.h>

#include "base/range.hpp"
#include "base/system.hpp"

namespace pindown::detail {
namespace {

constexpr size_t kFirstChunk = size_t{64} << 10;
constexpr size_t kLargestChunk = size_t{16} << 20;

}  // namespace

Arena::Arena() {
  if (!add_chunk(0)) fail_to_map(kFirstChunk);
}

Arena::~Arena() {
  while (chunk_ != nullptr) {
    Chunk* chunk = std::exchange(chunk_, chunk_->previous);
    munmap(chunk, chunk->bytes);  // through libc: a watch on a neighbour may have taken the chunk in
  }
}

void* Arena::allocate(size_t bytes, size_t alignment) noexcept {
  if (end_ - next_ < bytes + alignment && !add_chunk(bytes + alignment)) return nullptr;
  const uintptr_t begin = (next_ + alignment - 1) & ~(alignment - 1);
  next_ = begin + bytes;
  return reinterpret_cast<void*>(begin);
}

bool Arena::add_chunk(size_t at_least) noexcept {
  const size_t usual = chunk_ != nullptr ? std::min(chunk_->bytes * 2, kLargestChunk) : kFirstChunk;
  const size_t bytes = pages_of(uintptr_t{0}, std::max(usual, at_least + sizeof(Chunk))).size();
  void* pages = map_pages(bytes);
  if (pages == nullptr) return false;
  chunk_ = new (pages) Chunk{chunk_, bytes};
  next_ = reinterpret_cast<uintptr_t>(chunk_ + 1);
  end_ = reinterpret_cast<uintptr_t>(pages) + bytes;
  return true;
}

}  // namespace pindown::detail
