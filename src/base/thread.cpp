#include "base/thread.hpp"

#include <link.h>

#include <csignal>
#include <span>

#include "base/backoff.hpp"
#include "base/blocked_signals.hpp"
#include "base/error.hpp"

namespace pindown::detail {
namespace {

// glibc takes a thread's thread-local variables out of its stack.
size_t thread_local_bytes() noexcept {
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

// Those of libraries that come later are not on the stack. aarch64 allows no less than 128 KiB.
const size_t kSmallStackBytes = (size_t{192} << 10) + thread_local_bytes();

}  // namespace

Thread::Thread(const char* name, Stack stack, std::function<void()> body)
    : name_(name), body_(std::move(body)) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (stack == Stack::small) pthread_attr_setstacksize(&attributes, kSmallStackBytes);
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  for (const int fault : kFaultSignals) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const int error = pthread_create(&handle_, &attributes, run, this);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_attr_destroy(&attributes);
  if (error != 0) fail_errno(error, "cannot start a thread");
}

void* Thread::run(void* self) noexcept {
  Thread& thread = *static_cast<Thread*>(self);
  thread.id_ = static_cast<pid_t>(raw_syscall(SYS_gettid));
  pthread_setname_np(pthread_self(), thread.name_);
  thread.body_();
  return nullptr;
}

// A debugger keeps a thread that has ended for as long as it likes, so the wait has a bound.
Thread::~Thread() {
  const NoCancellation uncancellable;
  pthread_join(handle_, nullptr);
  for (Backoff backoff; raw_syscall(SYS_tgkill, getpid(), id_, 0) == 0; backoff.pause()) {
    if (backoff.slept(std::chrono::milliseconds(500))) return;
  }
}

}  // namespace pindown::detail
