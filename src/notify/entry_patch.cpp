#include "notify/entry_patch.hpp"

#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstring>

#include "base/error.hpp"
#include "base/range.hpp"
#include "base/system.hpp"

namespace pindown::detail {

#if defined(__x86_64__) || defined(__aarch64__)
namespace {

template <typename T>
T code_at(uintptr_t address) {
  T value;
  std::memcpy(&value, reinterpret_cast<const void*>(address), sizeof(value));
  return value;
}

#if defined(__x86_64__)

constexpr uintptr_t kReach = uintptr_t{1} << 31;
constexpr std::array<uint8_t, 8> kFarJump{0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc};  // jmp *2(%rip)

uintptr_t patch_site(uintptr_t function) { return function; }

uint64_t near_jump(uintptr_t from, uintptr_t to) {
  const uint64_t distance = static_cast<uint32_t>(to - (from + 5));
  return (code_at<uint64_t>(from) & ~uint64_t{0xff'ffff'ffff}) | distance << 8 | 0xe9;
}

// The jump is five bytes long, and a thread may be stopped at a second instruction within them, as in
// glibc's mmap. If the distance ends in the bytes that are there already, that instruction survives.
uintptr_t best_island(uintptr_t site) {
  const uintptr_t island = site + 5 + static_cast<int32_t>(code_at<uint32_t>(site + 1) | 0xffff);
  if (island < site) return island;
  // A page above libc must leave the stack room to grow, even if its limit is raised later.
  constexpr uintptr_t kSpare = uintptr_t{1} << 30;
  rlimit stack_limit{};
  getrlimit(RLIMIT_STACK, &stack_limit);
  const uintptr_t stack = getauxval(AT_RANDOM);
  const uintptr_t room = std::min<uintptr_t>(stack_limit.rlim_cur, stack / 2) + kSpare;
  return island > stack || stack - island > room ? island : site;
}

// The jumps that UCX, Open MPI, libfabric and another copy of pindown write.
uintptr_t jump_target(uintptr_t at) {
  if (code_at<uint32_t>(at) == 0xfa1e0ff3) at += 4;  // endbr64
  const auto opcode = code_at<uint16_t>(at);
  if ((opcode & 0xff) == 0xe9) return at + 5 + code_at<int32_t>(at + 1);
  if (opcode == 0x25ff) return code_at<uintptr_t>(at + 6 + code_at<int32_t>(at + 2));
  const bool through_rax = opcode == 0xb848 && code_at<uint16_t>(at + 10) == 0xe0ff;
  const bool through_r11 = opcode == 0xbb49 && (code_at<uint32_t>(at + 10) & 0xffffff) == 0xe3ff41;
  return through_rax || through_r11 ? code_at<uintptr_t>(at + 2) : 0;
}

#else

constexpr uintptr_t kReach = uintptr_t{1} << 27;
constexpr std::array<uint32_t, 2> kFarJump{0x58000050, 0xd61f0200};  // ldr x16, .+8; br x16

uintptr_t patch_site(uintptr_t function) {
  return code_at<uint32_t>(function) == 0xd503245f ? function + 4 : function;  // keeps a `bti c`
}

uint32_t near_jump(uintptr_t from, uintptr_t to) { return 0x14000000 | (((to - from) >> 2) & 0x3ffffff); }

uintptr_t best_island(uintptr_t site) { return site; }

// A direct branch, or a branch through a register that one load or four moves have filled.
uintptr_t jump_target(uintptr_t at) {
  const auto first = code_at<uint32_t>(at);
  if (first >> 26 == 5) return at + (static_cast<int32_t>(first << 6) >> 4);
  const uint32_t branch_through_it = 0xd61f0000 | (first & 31) << 5;
  if ((first & ~31U) == 0x58000040 && code_at<uint32_t>(at + 4) == branch_through_it)  // ldr xN, .+8
    return code_at<uintptr_t>(at + 8);
  uintptr_t target = 0;
  for (int i = 0; i < 4; ++i) {
    const auto move = code_at<uint32_t>(at + 4 * i);
    if ((move & 0xdf800000) != 0xd2800000) return 0;
    target |= uintptr_t{(move >> 5) & 0xffff} << (((move >> 21) & 3) * 16);
  }
  return code_at<uint32_t>(at + 16) == branch_through_it ? target : 0;
}

#endif

void protect(uintptr_t address, int protection) {
  const Range page = pages_of(address, 1);
  if (const long result = raw_syscall(SYS_mprotect, page.begin, page.size(), protection); result < 0) {
    const int code = static_cast<int>(-result);
    fail(code, "cannot patch libc: ", errno_text(code), " (allow writable code, or load the pindown module)");
  }
}

// One aligned store, so that other threads run the old code or the new. ThreadSanitizer has no writable
// record of code.
[[gnu::no_sanitize_thread, gnu::noinline]] void write_code(uintptr_t address, EntryPatch::Word code) {
  *reinterpret_cast<volatile EntryPatch::Word*>(address) = code;
}

void flush_instructions(uintptr_t address, size_t bytes) {
  __builtin___clear_cache(reinterpret_cast<char*>(address), reinterpret_cast<char*>(address + bytes));
}

bool claim_page(uintptr_t at) {
  const long page = raw_syscall(SYS_mmap, at, page_size(), PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  if (static_cast<uintptr_t>(page) == at) return true;
  if (!is_error(page)) raw_syscall(SYS_munmap, page, page_size());  // the flag is a hint before Linux 4.17
  return false;
}

// The search goes both ways, since one large array can fill everything below libc.
uintptr_t claim_page_near(uintptr_t site) {
  constexpr uintptr_t kStep = 64 << 10;
  const uintptr_t best = pages_of(best_island(site), 1).begin;
  if (best > kStep && std::max(site, best) - std::min(site, best) < kReach - kStep && claim_page(best))
    return best;
  const uintptr_t own = pages_of(site, 1).begin;
  for (uintptr_t distance = kStep; distance < kReach - kStep; distance += kStep) {
    if (distance + kStep < own && claim_page(own - distance)) return own - distance;
    if (claim_page(own + distance)) return own + distance;
  }
  fail(ENOMEM, "cannot patch libc: no page is free near it");
}

// A page within reach of a one-instruction jump, holding a jump that reaches anywhere.
uintptr_t make_island(uintptr_t site, void* target) {
  const uintptr_t at = claim_page_near(site);
  std::memcpy(reinterpret_cast<void*>(at), kFarJump.data(), sizeof(kFarJump));
  std::memcpy(reinterpret_cast<void*>(at + sizeof(kFarJump)), &target, sizeof(target));
  protect(at, PROT_READ | PROT_EXEC);
  flush_instructions(at, sizeof(kFarJump));
  return at;
}

}  // namespace

void EntryPatch::apply(void* function, void* target) {
  const uintptr_t site = patch_site(reinterpret_cast<uintptr_t>(function));
  if (site % sizeof(Word) != 0) fail(EOPNOTSUPP, "cannot patch libc: a function's entry is not aligned");
  const uintptr_t island = make_island(site, target);
  protect(site, PROT_READ | PROT_WRITE | PROT_EXEC);
  write_code(site, near_jump(site, island));
  flush_instructions(site, sizeof(Word));
  // The patch is in force, so it is too late to fail.
  raw_syscall(SYS_mprotect, pages_of(site, 1).begin, page_size(), PROT_READ | PROT_EXEC);
}

void* EntryPatch::destination(void* function) noexcept {
  return reinterpret_cast<void*>(jump_target(patch_site(reinterpret_cast<uintptr_t>(function))));
}

EntryPatch::Word EntryPatch::first_word(void* function) noexcept {
  return __atomic_load_n(reinterpret_cast<Word*>(patch_site(reinterpret_cast<uintptr_t>(function))),
                         __ATOMIC_RELAXED);
}

#else

void EntryPatch::apply(void*, void*) { fail(EOPNOTSUPP, "entry hooks exist only for x86-64 and aarch64"); }

void* EntryPatch::destination(void*) noexcept { return nullptr; }

EntryPatch::Word EntryPatch::first_word(void*) noexcept { return 1; }

#endif

}  // namespace pindown::detail
