// Memory straight from the kernel, for code that runs under a lock which malloc's callers may need.
// Nothing returns to the kernel before the arena ends, so a lock-free reader may follow an old pointer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>

namespace pindown::detail {

class Arena {
 public:
  // Maps the first chunk now, or throws. Mapped at the first miss, it could fill the very hole that a
  // caller is asking about by mistake.
  Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Zeroed memory, or null.
  void* allocate(size_t bytes, size_t alignment) noexcept;

 private:
  struct Chunk {
    Chunk* previous;
    size_t bytes;
  };
  bool add_chunk(size_t at_least) noexcept;

  Chunk* chunk_ = nullptr;
  uintptr_t next_ = 0;
  uintptr_t end_ = 0;
};

// Objects of one type, each constructed once and then reused as it was left. T has a `T* next_free`.
template <typename T>
class Pool {
 public:
  explicit Pool(Arena& arena) : arena_(arena) {}

  T* take() noexcept {
    if (T* reused = free_) {
      free_ = reused->next_free;
      return reused;
    }
    void* memory = arena_.allocate(sizeof(T), alignof(T));
    return memory != nullptr ? new (memory) T : nullptr;
  }
  void give(T* object) noexcept {
    object->next_free = free_;
    free_ = object;
  }

 private:
  Arena& arena_;
  T* free_ = nullptr;
};

}  // namespace pindown::detail
