#include "support/support.hpp"

#include <linux/userfaultfd.h>
#include <poll.h>
#include <seccomp.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "tool/check/child.hpp"

namespace pindown::test {
namespace {

// Ends a test that hangs.
class Watchdog : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override { alarm(is_under_load() ? 0 : 120); }
};

}  // namespace

Pages::Pages(size_t count, int protection, int flags, int file) : count_(count) {
  void* fence = mmap(nullptr, (count + 2) * kPage, PROT_NONE, kAnonymous | MAP_NORESERVE, -1, 0);
  base_ = static_cast<char*>(fence) + kPage;
  if (fence == MAP_FAILED || mmap(base_, count * kPage, protection, flags | MAP_FIXED, file, 0) != base_)
    throw std::bad_alloc();
}

Pages::~Pages() { munmap(base_ - kPage, (count_ + 2) * kPage); }

void Pages::discard(size_t first, size_t count) const {
  EXPECT_EQ(madvise(at(first), count * kPage, MADV_DONTNEED), 0);
}

void Pages::unmap_and_refill(size_t first, size_t count) const {
  EXPECT_EQ(munmap(at(first), count * kPage), 0);
  EXPECT_EQ(mmap(at(first), count * kPage, kReadWrite, kAnonymous | MAP_NORESERVE, -1, 0), at(first));
}

const Pages& unwatchable_page() {
  static const int file = memfd_create("closed", 0);
  static const Pages page(1, kReadWrite, MAP_PRIVATE, file);
  static const bool closed = ftruncate(file, static_cast<off_t>(kPage)) == 0 && close(file) == 0;
  EXPECT_TRUE(closed);
  return page;
}

testing::AssertionResult sends_fresh(Cache& cache, loopback::Channel& channel, std::span<char> bytes) {
  static std::atomic<unsigned> patterns;
  std::memset(bytes.data(), static_cast<int>(++patterns % 255 + 1), bytes.size());
  if (channel.transmit(cache.acquire(bytes, kWrite).sge()) == std::string_view(bytes.data(), bytes.size())) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the transfer carried stale bytes";
}

pindown_backend plain_backend(void* context, decltype(pindown_backend::pin) pin,
                              decltype(pindown_backend::unpin) unpin) {
  pindown_backend backend{};
  backend.struct_size = sizeof(backend);
  backend.context = context;
  backend.pin = pin;
  backend.unpin = unpin;
  backend.flags = PINDOWN_BACKEND_LONG_TERM_PINS;
  return backend;
}

bool hits(Cache& cache, Bytes bytes, Access access, const Placement& placement) {
  const auto process_hits = [] {
    pindown_stats stats{};
    stats.struct_size = sizeof(stats);
    EXPECT_EQ(pindown_process_stats(&stats), 0);
    return stats.hits;
  };
  const uint64_t before = process_hits();
  cache.acquire(bytes, access, placement).reset();
  return process_hits() > before;
}

bool kept(Cache& cache, Bytes bytes, Access access) {
  hits(cache, bytes, access);
  return hits(cache, bytes, access);
}

testing::AssertionResult refused(int status, int error, const std::string& words) {
  const std::string text = pindown_last_error();
  if (status == -error && text.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the status is " << status << ", and the text is: " << text;
}

std::string in_child(const std::function<void()>& body) {
  std::fflush(nullptr);
  const auto [status, text] = check::run_in_child([&](int file) {
    dup2(file, STDERR_FILENO);
    if (is_under_load()) alarm(0);
    EXPECT_NO_THROW(body());
    std::fflush(nullptr);
    return testing::Test::HasFailure() ? 1 : 0;
  });
  EXPECT_EQ(status, 0) << text;
  return text;
}

std::jthread meanwhile(const std::function<void()>& work) {
  return std::jthread([work](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      work();
      std::this_thread::yield();
    }
  });
}

void filter_system_call(const char* name, uint32_t seccomp_action) {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  EXPECT_EQ(seccomp_rule_add(filter, seccomp_action, seccomp_syscall_resolve_name(name), 0), 0);
  EXPECT_EQ(seccomp_load(filter), 0);
  seccomp_release(filter);
}

void filter_ioctl(unsigned long request, uint32_t seccomp_action) {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  const scmp_arg_cmp is_request{1, SCMP_CMP_MASKED_EQ, UINT32_MAX, request};
  EXPECT_EQ(seccomp_rule_add_array(filter, seccomp_action, SCMP_SYS(ioctl), 1, &is_request), 0);
  EXPECT_EQ(seccomp_load(filter), 0);
  seccomp_release(filter);
}

void forbid_mapping_queries() {
  constexpr unsigned long kProcmapQuery = 0xc0686611;
  filter_ioctl(kProcmapQuery, SCMP_ACT_ERRNO(ENOTTY));
}

void forbid_system_call(const char* name, int error) { filter_system_call(name, SCMP_ACT_ERRNO(error)); }

void allow_only(std::initializer_list<const char*> names) {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
  for (const char* name : names)
    seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(name), 0);
  EXPECT_EQ(seccomp_load(filter), 0);
}

void forbid_userfaultfd() {
  constexpr unsigned long kNewFromDevice = 0xaa00;
  forbid_system_call("userfaultfd");
  filter_ioctl(kNewFromDevice, SCMP_ACT_ERRNO(EPERM));
}

bool pretend_nvidia_driver(const char* disable_hmm) {
  const std::string user = std::to_string(geteuid());
  const std::string group = std::to_string(getegid());
  if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return false;
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << user + " " + user + " 1";
  std::ofstream("/proc/self/gid_map") << group + " " + group + " 1";
  for (const char* folder : {"/sys/module", "/dev"}) {
    if (mount("none", folder, "tmpfs", 0, nullptr) != 0) return false;
  }
  std::filesystem::create_directories("/sys/module/nvidia_uvm/parameters");
  std::ofstream("/sys/module/nvidia_uvm/parameters/uvm_disable_hmm") << disable_hmm << '\n';
  return std::ofstream("/dev/nvidia-uvm").good();
}

void become_unprivileged(size_t pin_limit) {
  const rlimit limit{pin_limit, pin_limit};
  EXPECT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  // The kernel charges pins to the user, so each child is a user of its own.
  const uid_t stranger = 1'000'000 + getpid();
  if (geteuid() == 0) {
    EXPECT_EQ(setresuid(stranger, stranger, stranger), 0);
  }
  prctl(PR_SET_DUMPABLE, 1);
}

void keep_to_one_processor() {
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  EXPECT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
}

bool is_under_load() { return std::getenv("UNDER_LOAD") != nullptr; }

void run_last(pid_t thread) {
  const sched_param unused{};
  EXPECT_TRUE(is_under_load() || sched_setscheduler(thread, SCHED_IDLE, &unused) == 0);
}

void allow_addresses(size_t more) {
  const rlimit limit{status_bytes("VmSize") + more, RLIM_INFINITY};
  EXPECT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
}

int open_userfaultfd() {
  return static_cast<int>(syscall(SYS_userfaultfd, kernel_is_before("5.11") ? 0 : UFFD_USER_MODE_ONLY));
}

bool is_armed(const void* address) {
  std::ifstream smaps("/proc/self/smaps");
  bool inside = false;
  for (std::string line; std::getline(smaps, line);) {
    void* begin = nullptr;
    void* end = nullptr;
    if (std::sscanf(line.c_str(), "%p-%p", &begin, &end) == 2) inside = begin <= address && address < end;
    if (inside && line.starts_with("VmFlags:")) return line.find(" uw") != std::string::npos;
  }
  return false;
}

size_t count_mappings(std::span<const char> bytes) {
  const auto first = reinterpret_cast<uintptr_t>(bytes.data());
  std::array<char, 1024> buffer{};  // the kernel formats only as much as is read
  std::ifstream maps;
  maps.rdbuf()->pubsetbuf(buffer.data(), buffer.size());
  maps.open("/proc/thread-self/maps");
  size_t count = 0;
  for (std::string line; std::getline(maps, line);) {
    char* dash = nullptr;
    if (std::strtoull(line.c_str(), &dash, 16) >= first + bytes.size() && !bytes.empty()) break;
    if (std::strtoull(dash + 1, nullptr, 16) > first) ++count;
  }
  return count;
}

size_t count_descriptors(std::string_view text) {
  const std::filesystem::directory_iterator folder("/proc/self/fd");
  return std::count_if(begin(folder), end(folder), [&](const std::filesystem::path& link) {
    std::error_code gone;
    return read_symlink(link, gone).string().find(text) != std::string::npos;
  });
}

std::vector<pid_t> threads_of(pid_t process) {
  std::vector<pid_t> threads;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/" + std::to_string(process) + "/task"))
    threads.push_back(std::stoi(entry.path().filename()));
  return threads;
}

size_t resident_bytes() { return status_bytes("VmRSS"); }

size_t status_bytes(const std::string& name) {
  std::ifstream status("/proc/self/status");
  size_t kilobytes = 0;
  for (std::string word; status >> word && word != name + ":";) {
  }
  EXPECT_TRUE(status >> kilobytes) << name;
  return kilobytes << 10;
}

bool eventually(const std::function<bool()>& holds) {
  for (int tries = 0; tries < 10'000; ++tries) {
    if (holds()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

bool readable(int fd, int milliseconds) {
  pollfd wanted{fd, POLLIN, 0};
  return poll(&wanted, 1, milliseconds) == 1 && wanted.revents == POLLIN;
}

bool have_module() { return access("/dev/pindown", R_OK) == 0; }

const char* why_not(pindown_monitor_kind monitor) {
  if (monitor == PINDOWN_MONITOR_MODULE && !have_module()) return "the module is loaded only in the guest";
  return nullptr;
}

}  // namespace pindown::test

int main(int argc, char** argv) {
  // At its first use of this, AddressSanitizer maps a page, which could fill a hole that a test has made.
  if (std::uncaught_exceptions() != 0) return 1;
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new pindown::test::Watchdog);
  return RUN_ALL_TESTS();
}
