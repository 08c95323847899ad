#include "base/thread_word.hpp"

#include <algorithm>
#include <array>
#include <span>

namespace pindown::detail {

// A key that has been deleted may have left values in other threads, so it takes one that is in its first
// use. glibc has that count in the word before the value.
ThreadWord::ThreadWord(void (*at_exit)(void*)) noexcept {
  constexpr size_t kKeysInTheDescriptor = 32;
  constexpr size_t kWordsToSearch = 176;  // the keys end within these, and every descriptor is longer
  const std::span descriptor(reinterpret_cast<const uintptr_t*>(pthread_self()), kWordsToSearch);
  const uintptr_t mark = ~reinterpret_cast<uintptr_t>(this);
  std::array<pthread_key_t, kKeysInTheDescriptor> passed{};
  size_t count = 0;
  while (!works() && count < passed.size() && pthread_key_create(&key_, at_exit) == 0) {
    set(mark);
    const auto found = std::find(descriptor.begin() + 1, descriptor.end(), mark);
    if (found != descriptor.end() && found[-1] == 1) {
      distance_ = reinterpret_cast<const char*>(&*found) - static_cast<char*>(__builtin_thread_pointer());
    } else {
      passed[count++] = key_;
    }
    set(0);
  }
  std::ranges::for_each(std::span(passed).first(count), pthread_key_delete);
}

}  // namespace pindown::detail
