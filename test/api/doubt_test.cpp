// What raises doubt, and what does not.
#include <dlfcn.h>
#include <fcntl.h>
#include <liburing.h>
#include <sys/auxv.h>

#include <filesystem>

#include "support/mock_backend.hpp"
#include "support/odd_sites.hpp"

namespace pindown::test {
namespace {

constexpr int kExecutable = PROT_READ | PROT_EXEC;
constexpr int kEverything = kReadWrite | PROT_EXEC;

class Doubt : public testing::Test {
 protected:
  void SetUp() override {
    if (kThreadSanitizer) GTEST_SKIP() << "such a build always has doubt";
  }

  // It tries the cause both before the first cache and after it. No words stand for no doubt.
  static void expect(const std::string& words, const std::function<void()>& cause) {
    for (const bool is_older : {true, false}) {
      in_child([&] {
        if (is_older) cause();
        MockBackend mock;
        Cache cache(mock.backend(), {PINDOWN_MONITOR_HYBRID});
        const Pages pages(1);
        ASSERT_TRUE(kept(cache, pages.all()));
        if (!is_older) cause();
        const std::string doubt = pindown_doubt() != nullptr ? pindown_doubt() : "";
        EXPECT_TRUE(words.empty() ? doubt.empty() : doubt.find(words) != std::string::npos)
            << is_older << doubt;
        EXPECT_TRUE(words.empty() || is_older || !hits(cache, pages.all()))
            << "a region has outlived the hooks' sight";
        EXPECT_TRUE(kept(cache, pages.all()));
        EXPECT_EQ(is_armed(pages.at()), !words.empty());
      });
    }
  }
  static char* map(int protection, int flags = kAnonymous, int file = -1) {
    return static_cast<char*>(mmap(nullptr, kPage, protection, flags, file, 0));
  }
  // Writes over code as UCX and Open MPI do.
  static void patch(void* code, std::string_view bytes) {
    char* page = static_cast<char*>(code) - reinterpret_cast<uintptr_t>(code) % kPage;
    ASSERT_EQ(mprotect(page, kPage, kEverything), 0);
    std::ranges::copy(bytes, static_cast<char*>(code));
    __builtin___clear_cache(page, page + kPage);
    ASSERT_EQ(mprotect(page, kPage, kExecutable), 0);
  }

#if defined(__x86_64__)
  static constexpr std::string_view kSystemCall = "\x0f\x05";
#else
  static constexpr std::string_view kSystemCall{"\x01\x00\x00\xd4", 4};
#endif
};

TEST_F(Doubt, WritableCode) {
  expect("writable code in anonymous memory", [] { map(kEverything); });
  expect("writable code in anonymous memory", [] { mprotect(map(PROT_NONE), kPage, kEverything); });
}

TEST_F(Doubt, CodeThatAnotherMappingCanWrite) {
  for (const int how : {MAP_SHARED, MAP_PRIVATE}) {
    expect("another mapping can write in /memfd:jit", [&] {
      const int file = memfd_create("jit", 0);
      ASSERT_EQ(ftruncate(file, static_cast<off_t>(kPage)), 0);
      map(kExecutable, how, file);
    });
  }
}

TEST_F(Doubt, GeneratedCodeOnlyIfItHasASystemCall) {
  expect("no file describes", [] { generated_syscall(SYS_getpid); });
  expect("", [] {
    char* page = map(kReadWrite);
    std::fill_n(page, kPage, 0x90);
    std::ranges::copy(std::string_view("\xb8\x0f\x05\x01\x01"), page + 1000);  // on x86-64, within a move
    mprotect(page, kPage, kExecutable);
  });
}

TEST_F(Doubt, SystemCallThatLiesAcrossTwoPagesOfGeneratedCode) {
  if (kSystemCall.size() == 4) GTEST_SKIP() << "no instruction does on this processor";
  expect("no file describes", [] {
    const Pages& pages = *new Pages(2);
    std::ranges::fill(pages.all(), 0x90);
    std::ranges::copy(kSystemCall, pages.at(1) - 1);
    for (const size_t page : {0, 1}) mprotect(pages.at(page), kPage, kExecutable);
  });
}

TEST_F(Doubt, SiteThatCanHaveNoHook) {
  expect("libhopeless_sites.so", [] { new OddSites(TEST_FOLDER "/libhopeless_sites.so"); });
  expect("", [] { new OddSites; });
}

TEST_F(Doubt, LibraryThatWasDeletedBeforeItsScan) {
  in_child([] {
    const std::string copy = std::filesystem::temp_directory_path() / ("pindown-" + std::to_string(getpid()));
    std::filesystem::copy(TEST_FOLDER "/libodd_sites.so", copy);
    const OddSites library(copy.c_str());
    unlink(copy.c_str());
    MockBackend mock;
    const Cache cache(mock.backend(), {PINDOWN_MONITOR_HYBRID});
    ASSERT_NE(pindown_doubt(), nullptr);
    EXPECT_NE(std::string(pindown_doubt()).find(copy), std::string::npos);
  });
}

// As after an upgrade, or when the process has become a user who may not read it.
TEST_F(Doubt, NoneForOurOwnLibraryWithoutItsFile) {
  in_child([] {
    const std::string copy = std::filesystem::temp_directory_path() / ("pindown-" + std::to_string(getpid()));
    Dl_info ours{};
    ASSERT_NE(dladdr(dlsym(RTLD_DEFAULT, "pindown_doubt"), &ours), 0);
    std::filesystem::copy(ours.dli_fname, copy);
    EXPECT_NE(dlopen(copy.c_str(), RTLD_NOW), nullptr);
    unlink(copy.c_str());
    MockBackend mock;
    const Cache cache(mock.backend(), {PINDOWN_MONITOR_HYBRID});
    EXPECT_STREQ(pindown_doubt(), nullptr);
  });
}

TEST_F(Doubt, PatchOfALibraryOnlyIfItAddsASystemCall) {
  expect("", [] { patch((new OddSites)->find<char>("discard_on_stack") - 4, "\x90\x90\x90\x90"); });
  expect("libodd_sites.so", [] { patch((new OddSites)->find<char>("discard_on_stack"), kSystemCall); });
}

TEST_F(Doubt, LastsWhileALibraryIsWritable) {
  in_child([] {
    MockBackend mock;
    Cache cache(mock.backend(), {PINDOWN_MONITOR_HYBRID});
    const OddSites library;
    const auto code = reinterpret_cast<uintptr_t>(library.find("discard_plainly"));
    for (const int protection : {kEverything, kExecutable}) {
      ASSERT_EQ(mprotect(reinterpret_cast<void*>(code - code % kPage), kPage, protection), 0);
      const Pages pages(1);
      EXPECT_TRUE(kept(cache, pages.all()));
      EXPECT_EQ(is_armed(pages.at()), protection == kEverything);
      EXPECT_EQ(cache.stats().monitor,
                protection == kEverything ? PINDOWN_MONITOR_STRICT : PINDOWN_MONITOR_HYBRID);
    }
  });
}

// This is what glibc does for a program that has GCC's trampolines.
TEST_F(Doubt, NotAnExecutableStack) {
  expect("", [] {
    auto* top = reinterpret_cast<void*>(getauxval(AT_RANDOM) / kPage * kPage);
    ASSERT_EQ(mprotect(top, kPage, kEverything | PROT_GROWSDOWN), 0);
    const Pages& stack = *new Pages(4, kReadWrite, kAnonymous | MAP_STACK);
    mprotect(stack.at(1), kPage, PROT_NONE);
    mprotect(stack.at(2), 2 * kPage, kEverything);
  });
}

TEST_F(Doubt, RingOnlyIfItsEntriesCannotBeRead) {
  const auto ring = [](unsigned entries, unsigned flags) {
    return [=] { ASSERT_EQ(io_uring_queue_init(entries, new io_uring, flags), 0); };
  };
  expect("", ring(256, 0));
  expect("more entries", ring(4096, 0));
  expect("the kernel polls", ring(8, IORING_SETUP_SQPOLL));
}

}  // namespace
}  // namespace pindown::test
