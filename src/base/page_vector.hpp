// A growing array in pages straight from the kernel. Safe beneath malloc.
#pragma once

#include <sys/mman.h>

#include <type_traits>

#include "base/range.hpp"
#include "base/system.hpp"

namespace pindown::detail {

// A change that returns false has found no memory.
template <typename T>
class PageVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  PageVector() = default;
  PageVector(const PageVector&) = delete;
  PageVector& operator=(const PageVector&) = delete;
  ~PageVector() { unmap(elements_, bytes_); }

  // Elements that have never been used are zero.
  [[nodiscard]] bool resize(size_t size) noexcept {
    if (size * sizeof(T) > bytes_) {
      const size_t bytes = pages_of(uintptr_t{0}, std::max(size * sizeof(T), 4 * bytes_)).size();
      T* larger = static_cast<T*>(map_pages(bytes));
      if (larger == nullptr) return false;
      std::copy(begin(), end(), larger);
      T* const smaller = std::exchange(elements_, larger);  // first, so that a fork finds one or the other
      unmap(smaller, std::exchange(bytes_, bytes));
    }
    size_ = size;
    return true;
  }
  [[nodiscard]] bool push_back(const T& element) noexcept {
    if (!resize(size_ + 1)) return false;
    elements_[size_ - 1] = element;
    return true;
  }
  void clear() noexcept { size_ = 0; }

  [[nodiscard]] size_t size() const noexcept { return size_; }
  [[nodiscard]] T* begin() const noexcept { return elements_; }
  [[nodiscard]] T* end() const noexcept { return elements_ + size_; }
  T& operator[](size_t index) const noexcept { return elements_[index]; }

 private:
  static void unmap(T* elements, size_t bytes) noexcept {
    if (elements != nullptr) raw_syscall(SYS_munmap, elements, bytes);
  }

  T* elements_ = nullptr;
  size_t size_ = 0;
  size_t bytes_ = 0;
};

}  // namespace pindown::detail
