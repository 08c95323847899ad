#include "notify/hooks/call_origins.hpp"

#include <dlfcn.h>
#include <link.h>

#include "notify/hooks/machine_code.hpp"
#include "notify/maps/mappings.hpp"

namespace pindown::detail {
namespace {

// Empty if there is no such function.
Range function_of_libc(const char* name) noexcept {
  static void* const libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
  void* const function = libc != nullptr ? dlsym(libc, name) : nullptr;
  Dl_info object{};
  void* symbol = nullptr;
  if (function == nullptr || dladdr1(function, &object, &symbol, RTLD_DL_SYMENT) == 0 || symbol == nullptr)
    return {};
  const auto begin = reinterpret_cast<uintptr_t>(function);
  return {begin, begin + static_cast<ElfW(Sym)*>(symbol)->st_size};
}

// These are found as the library loads, when the loader's lock is ours.
const std::array kHookedByStacks{function_of_libc("mmap"),   function_of_libc("munmap"),
                                 function_of_libc("mremap"), function_of_libc("madvise"),
                                 function_of_libc("brk"),    function_of_libc("shmat"),
                                 function_of_libc("shmdt")};
const Range kSyscall = function_of_libc("syscall");

bool has_a_stacks_hooks(std::string_view file) {
  constexpr std::array kNames{"libucm", "libopen-pal", "mca_", "libfabric", "libmpi"};
  return file.ends_with("-fi.so") ||
         std::ranges::any_of(kNames, [&](const char* name) { return file.starts_with(name); });
}

// Other advice may leave pinned pages where they are.
bool surely_takes_pages(const SystemCall& call) {
  const auto surely_discards = [](uintptr_t advice) {
    constexpr int kDiscardLocked = 24;
    constexpr int kInstallGuard = 102;
    return std::ranges::count(std::array{MADV_DONTNEED, MADV_REMOVE, kDiscardLocked, kInstallGuard},
                              static_cast<int>(advice)) != 0;
  };
  if (call.number == SYS_madvise) return surely_discards(call.arguments[2]);
  if (call.number == kProcessMadviseNumber) return surely_discards(call.arguments[3]);
  if (call.number == SYS_mmap) return (call.arguments[3] & MAP_FIXED) != 0;
  return std::ranges::count(
             std::array{SYS_munmap, SYS_mremap, SYS_brk, SYS_shmat, SYS_shmdt, SYS_remap_file_pages},
             call.number) != 0;
}

}  // namespace

Origin CallOrigins::of(const SystemCall& call) noexcept {
  if (!surely_takes_pages(call)) return Origin::pindown;
  const Range site{site_of(call), site_of(call) + 1};
  const bool is_known_to_stacks = call.number != SYS_madvise || call.arguments[2] <= MADV_REMOVE;
  if (is_known_to_stacks &&
      std::ranges::any_of(kHookedByStacks, [&](Range function) { return function.contains(site); }))
    return Origin::libc;
  if (!kSyscall.contains(site)) return of_code_at(site.begin);

  // A stack's hook may have jumped to `syscall`, which then returns straight to the hook's caller. GCC does
  // that only where the result is an address.
  const Origin origin = of_code_at(return_address_of(call));
  if (origin == Origin::libc) return origin;
  const uintptr_t callee = function_called_before(return_address_of(call));
  const bool may_have_jumped =
      call.number == SYS_mmap || call.number == SYS_mremap || call.number == SYS_shmat;
  return (callee != 0 ? callee == kSyscall.begin : !may_have_jumped) ? origin : Origin::libc;
}

Origin CallOrigins::of_code_at(uintptr_t address) noexcept {
  const auto is_free_or_it = [&](uint64_t entry) { return entry == 0 || entry >> 8 == address; };
  const auto found = std::ranges::find_if(known_, is_free_or_it);
  if (found == known_.end()) return Origin::pindown;
  if (const uint64_t entry = *found; entry >> 8 == address) return static_cast<Origin>(entry);

  std::array<char, 512> path{};
  if (const std::optional<Mapping> mapping = Mappings().covering(pages_of(address, 1)))
    read_file_name(mapping->range, std::span(path).first(path.size() - 1));
  std::string_view file = path.data();
  file.remove_prefix(file.rfind('/') + 1);
  const Origin origin = file.empty()               ? Origin::pindown
                        : has_a_stacks_hooks(file) ? Origin::libc
                                                   : unseen_.origin_named(file);
  uint64_t free = 0;
  found->compare_exchange_strong(free, address << 8 | static_cast<uint64_t>(origin));
  return origin;
}

}  // namespace pindown::detail
