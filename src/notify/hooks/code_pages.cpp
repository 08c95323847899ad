#include "notify/hooks/code_pages.hpp"

#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/system.hpp"
#include "notify/hooks/machine_code.hpp"

namespace pindown::detail {
namespace {

// The hint is only a hint, so that nothing is ever replaced.
bool claim(Range pages) {
  const long made = raw_syscall(SYS_mmap, pages.begin, pages.size(), PROT_READ | PROT_EXEC,
                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (static_cast<uintptr_t>(made) != pages.begin && !is_error(made))
    raw_syscall(SYS_munmap, made, pages.size());
  return static_cast<uintptr_t>(made) == pages.begin;
}

// Where main's stack may grow.
Range stack_room() {
  rlimit limit{};
  raw_syscall(SYS_prlimit64, 0, RLIMIT_STACK, nullptr, &limit);
  const uintptr_t top = getauxval(AT_RANDOM);
  return {top - std::min<uintptr_t>(limit.rlim_cur, top / 8) - (uintptr_t{2} << 20), UINTPTR_MAX};
}

}  // namespace

bool write_code(uintptr_t address, std::span<const uint8_t> bytes, const CodeSource& source) noexcept {
  const Range pages = pages_of(address, bytes.size());
  const long made = raw_syscall(SYS_mmap, address_apart(pages.size()), pages.size(), PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | (source.file < 0 ? MAP_ANONYMOUS : 0), source.file,
                                source.file < 0 ? 0 : pages.begin + source.offset_from_address);
  if (is_error(made)) return false;
  auto* copy = reinterpret_cast<char*>(made);
  std::memcpy(copy, pages.pointer(), pages.size());
  std::memcpy(copy + (address - pages.begin), bytes.data(), bytes.size());
  __builtin___clear_cache(copy, copy + pages.size());
  if (raw_syscall(SYS_mprotect, copy, pages.size(), PROT_READ | PROT_EXEC | source.protection) == 0 &&
      !is_error(raw_syscall(SYS_mremap, copy, pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                            pages.begin)))
    return true;
  raw_syscall(SYS_munmap, copy, pages.size());
  return false;
}

// Far below is best, as the kernel comes there last. A heap may grow just above a program, so up is the last
// resort. If a large array lies right below the libraries, it is also the only way.
uintptr_t map_code_near(uintptr_t site, std::optional<uint16_t> low_bits) noexcept {
  constexpr uintptr_t kUnit = uintptr_t{1} << 16;
  constexpr uintptr_t kFurthest = kJumpReach / 2;
  const Range forbidden = stack_room();
  const auto try_at = [&](uintptr_t unit) -> uintptr_t {
    const uintptr_t address = (unit & -kUnit) + low_bits.value_or(0);
    const Range pages = low_bits ? pages_mapped_for(address) : pages_of(address, 1);
    return pages.begin >= kUnit && !pages.overlaps(forbidden) && claim(pages) ? address : 0;
  };
  for (const bool below : {true, false}) {
    for (uintptr_t distance = kFurthest; distance >= kUnit; distance -= std::max(distance / 16, kUnit)) {
      if (const uintptr_t address = try_at(below ? site - distance : site + distance)) return address;
    }
  }
  return 0;
}

}  // namespace pindown::detail
