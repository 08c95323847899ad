// Memory, processes and real pins for tests.
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <functional>
#include <string>
#include <thread>

#include "base/system.hpp"
#include "support/real_pins.hpp"
#include "tool/check/raw_calls.hpp"

namespace pindown::test {

using check::generated_syscall;
using check::inline_syscall;
using detail::kernel_is_before;

// In such a build the sanitizer's own calls have no hooks, so there is always doubt.
#if defined(PINDOWN_THREAD_SANITIZER)
inline constexpr bool kThreadSanitizer = true;
#else
inline constexpr bool kThreadSanitizer = false;
#endif

inline const size_t kPage = getpagesize();
inline constexpr int kReadWrite = PROT_READ | PROT_WRITE;
inline constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;
inline constexpr Access kRead = Access::local_read;
inline constexpr Access kWrite = Access::local_write;

// A mapping that stays apart from its neighbours.
class Pages {
 public:
  explicit Pages(size_t count, int protection = kReadWrite, int flags = kAnonymous | MAP_NORESERVE,
                 int file = -1);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  [[nodiscard]] char* at(size_t page = 0) const { return base_ + page * kPage; }
  [[nodiscard]] std::span<char> span(size_t first, size_t count = 1) const {
    return {at(first), count * kPage};
  }
  [[nodiscard]] std::span<char> all() const { return span(0, count_); }

  // Each gives the range new pages.
  void discard(size_t first, size_t count = 1) const;
  void unmap_and_refill(size_t first, size_t count = 1) const;

 private:
  char* base_;
  size_t count_;
};

// A private mapping of a file that has neither a name nor a descriptor. Only the module can watch it.
const Pages& unwatchable_page();

// A backend with only the callbacks that are required.
pindown_backend plain_backend(void* context, decltype(pindown_backend::pin) pin,
                              decltype(pindown_backend::unpin) unpin);

// Writes a new pattern, and checks that a transfer through the cache carries it.
testing::AssertionResult sends_fresh(Cache& cache, loopback::Channel& channel, std::span<char> bytes);

// Acquires and releases, and returns whether that was a hit. It drains nothing first, so the acquire meets
// any change as a program's would. No other thread may hit meanwhile.
bool hits(Cache& cache, Bytes bytes, Access access = kWrite, const Placement& placement = {});
// Whether the second of two acquires is a hit.
bool kept(Cache& cache, Bytes bytes, Access access = kWrite);

// That the call failed with this errno, and that the error's text has these words.
testing::AssertionResult refused(int status, int error, const std::string& words);

// Runs the body in a forked child, and fails if it does. Returns what the child wrote to stderr.
std::string in_child(const std::function<void()>& body);

// Repeats the work on a thread of its own, for as long as the result lives.
std::jthread meanwhile(const std::function<void()>& work);

// These are for children.
void filter_system_call(const char* name, uint32_t seccomp_action);
void filter_ioctl(unsigned long request, uint32_t seccomp_action);
// Makes the kernel seem older than Linux 6.11.
void forbid_mapping_queries();
void forbid_system_call(const char* name, int error = EPERM);
// Shows the files of NVIDIA's driver, with this value of its uvm_disable_hmm. False if that is not allowed.
bool pretend_nvidia_driver(const char* disable_hmm);
// From now the thread can make only these calls, and the process dies at any other.
void allow_only(std::initializer_list<const char*> names);
// Leaves no way to get a userfaultfd, as in a container.
void forbid_userfaultfd();
void become_unprivileged(size_t pin_limit);
void keep_to_one_processor();
// From now the thread, or the caller if that is 0, runs only when no other wants its processor.
void run_last(pid_t thread);
// In test/slow/under_load. A test then takes long, any thread is often delayed, and the runs are many.
bool is_under_load();
// Lets the process map only this many more bytes.
void allow_addresses(size_t more);

// One of the program's own.
int open_userfaultfd();
// Whether a userfaultfd has the mapping at this address.
bool is_armed(const void* address);
// The number of mappings that overlap these bytes, or of all.
size_t count_mappings(std::span<const char> bytes = {});
// Of the process, those whose link in /proc has this text.
size_t count_descriptors(std::string_view text = "");
std::vector<pid_t> threads_of(pid_t process);
size_t resident_bytes();
// A line of /proc/self/status that is in kB, such as "VmPin".
size_t status_bytes(const std::string& name);
// Polls for a few seconds.
bool eventually(const std::function<bool()>& holds);
bool readable(int fd, int milliseconds = 0);

bool have_module();
// Why tests of this monitor must skip, or null.
const char* why_not(pindown_monitor_kind monitor);

}  // namespace pindown::test
