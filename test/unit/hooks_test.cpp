// Our hooks beside other libraries' patches. Each test patches libc, so each has a process of its own.
#include "notify/hooks.hpp"

#include <sys/shm.h>

#include "base/error.hpp"
#include "base/range.hpp"
#include "notify/libc_entries.hpp"
#include "support/support.hpp"

namespace pindown::detail {
namespace {

using Code = std::vector<uint8_t>;

template <typename... Parts>
Code code_of(Parts... parts) {
  Code code;
  (code.insert(code.end(), reinterpret_cast<uint8_t*>(&parts), reinterpret_cast<uint8_t*>(&parts + 1)), ...);
  return code;
}

int heard = 0;
long rival_shmat(int /*id*/, const void* /*address*/, int /*flags*/) { return ++heard; }
const auto kRival = reinterpret_cast<uint64_t>(rival_shmat);

#if defined(__x86_64__)
std::vector<Code> known_jumps() {
  return {code_of(uint16_t{0xb848}, kRival, uint16_t{0xe0ff}),                 // through rax
          code_of(uint16_t{0xbb49}, kRival, uint8_t{0x41}, uint16_t{0xe3ff}),  // through r11
          code_of(uint16_t{0x25ff}, uint32_t{0}, kRival)};                     // through the next word
}
Code unknown_jump() { return code_of(uint16_t{0xb948}, kRival, uint16_t{0xe1ff}); }  // through rcx
#else
constexpr uint32_t kBranchToX15 = 0xd61f01e0;
std::vector<Code> known_jumps() {
  const auto move = [](uint32_t opcode, uint32_t part) {
    return static_cast<uint32_t>(opcode | part << 21 | (kRival >> 16 * part & 0xffff) << 5 | 15);
  };
  return {code_of(uint32_t{0x5800004f}, kBranchToX15, kRival),  // UCX from 1.14
          code_of(move(0xd2800000, 3), move(0xf2800000, 2), move(0xf2800000, 1), move(0xf2800000, 0),
                  kBranchToX15)};
}
Code unknown_jump() { return code_of(uint32_t{0x5800006f}, kBranchToX15, uint32_t{0}, kRival); }
#endif

class Hooks : public testing::Test {
 protected:
  void SetUp() override {
    if (hooks_intact()) GTEST_SKIP() << "an earlier test in this process has installed the hooks";
  }

  static void patch_shmat(const Code& code) {
    auto* entry = static_cast<char*>(LibcEntries::get().function(kShmat));
    const Range pages = pages_of(entry, code.size());
    ASSERT_EQ(mprotect(pages.pointer(), pages.size(), PROT_READ | PROT_WRITE | PROT_EXEC), 0);
    // The kernel makes the copy, as ThreadSanitizer cannot follow a write to code.
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    raw_syscall(SYS_write, ends[1], code.data(), code.size());
    ASSERT_EQ(raw_syscall(SYS_read, ends[0], entry, code.size()), std::ssize(code));
    __builtin___clear_cache(entry, entry + code.size());
    ASSERT_EQ(mprotect(pages.pointer(), pages.size(), PROT_READ | PROT_EXEC), 0);
  }
  static bool rival_hears() {
    const int before = heard;
    reinterpret_cast<decltype(&shmat)>(LibcEntries::get().function(kShmat))(-1, nullptr, 0);
    return heard == before + 1;
  }
};

TEST_F(Hooks, GoOnToEachKindOfJumpThatTheyKnow) {
  for (const Code& jump : known_jumps()) {
    test::in_child([&] {
      patch_shmat(jump);
      ASSERT_TRUE(rival_hears());
      install_hooks();
      EXPECT_TRUE(hooks_intact());
      EXPECT_TRUE(rival_hears());
    });
  }
}

TEST_F(Hooks, NeverDisplaceAPatchThatTheyCannotFollow) {
  test::in_child([] {
    patch_shmat(unknown_jump());
    EXPECT_THROW(install_hooks(), Error);
    EXPECT_TRUE(rival_hears());
    EXPECT_FALSE(LibcEntries::get().is_patched(kMunmap));
  });
}

TEST_F(Hooks, LeaveOtherSystemCallsAsTheyAre) {
  test::in_child([] {
    install_hooks();
    EXPECT_EQ(syscall(SYS_getpid), getpid());
    EXPECT_EQ(syscall(100'000), -1);
    EXPECT_EQ(errno, ENOSYS);
    EXPECT_EQ(syscall(SYS_munmap, 1, 1), -1);
    EXPECT_EQ(errno, EINVAL);
    const int file = memfd_create("six arguments", 0);
    ASSERT_EQ(pwrite(file, "x", 1, static_cast<off_t>(test::kPage)), 1);
    EXPECT_EQ(*reinterpret_cast<char*>(syscall(SYS_mmap, 0L, 1L, PROT_READ, MAP_SHARED, file, test::kPage)),
              'x');
  });
}

}  // namespace
}  // namespace pindown::detail
