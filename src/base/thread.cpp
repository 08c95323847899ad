#include "base/thread.hpp"

#include <link.h>

#include <span>

namespace pindown::detail {
namespace {

// glibc takes a thread's thread-local variables out of its stack.
size_t thread_local_bytes() {
  size_t bytes = 0;
  const auto add = [](dl_phdr_info* object, size_t /*size*/, void* sum) {
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type == PT_TLS) *static_cast<size_t*>(sum) += segment.p_memsz + segment.p_align;
    }
    return 0;
  };
  dl_iterate_phdr(add, &bytes);
  return bytes;
}

}  // namespace

pthread_t start_small_thread(void* (*body)(void*), void* argument) {
  constexpr size_t kStackBytes = size_t{192} << 10;  // aarch64 allows no less than 128 KiB
  const BlockedSignals blocked;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes + thread_local_bytes());
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, body, argument);
  pthread_attr_destroy(&attributes);
  if (error != 0) fail_errno(error, "cannot start a thread");
  return thread;
}

}  // namespace pindown::detail
