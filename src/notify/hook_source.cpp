#include "notify/hook_source.hpp"

#include <link.h>
#include <sys/auxv.h>

#include <vector>

#include "notify/hooked_calls.hpp"
#include "notify/hooks.hpp"

namespace pindown::detail {
namespace {

// The objects that are loaded with the library. The loader's list needs its lock, so it is read only then.
struct LoadedSegments {
  LoadedSegments() {
    dl_iterate_phdr([](dl_phdr_info* object, size_t /*size*/,
                       void* self) { return static_cast<LoadedSegments*>(self)->add(*object), 0; },
                    this);
    if (!seen_loader) never_unloaded.resize(programs_own);
  }
  // dlopen adds to the end of the list, so whatever comes before the loader came with the program.
  void add(const dl_phdr_info& object) {
    for (const auto& segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || segment.p_memsz == 0) continue;
      const Range pages = pages_of(object.dlpi_addr + segment.p_vaddr, segment.p_memsz);
      if ((segment.p_flags & PF_X) == 0) data.push_back(pages);
      if (!seen_loader) never_unloaded.push_back(pages);
    }
    if (programs_own == 0) programs_own = never_unloaded.size();
    seen_loader = seen_loader || (object.dlpi_addr != 0 && object.dlpi_addr == getauxval(AT_BASE));
  }

  std::vector<Range> data;
  std::vector<Range> never_unloaded;
  size_t programs_own = 0;
  bool seen_loader = false;
};
// Never destroyed, as caches may be made until the process ends.
const LoadedSegments& first_segments = *new LoadedSegments;

// Memory that is older than the hooks, and that no raw unmap frees for another thread to map again.
std::vector<Range> lasting_memory() {
  constexpr uintptr_t kStackRoom = uintptr_t{128} << 20;  // the kernel maps nothing so close below the stack
  std::vector<Range> ranges = first_segments.data;
  const uintptr_t stack = pages_of(getauxval(AT_RANDOM), 1).end;
  ranges.push_back({stack - kStackRoom, stack});
  Mappings mappings;
  const Range heap = mappings.anonymous_mapping(pages_of(raw_syscall(SYS_brk, 0) - 1, 1));
  if (!heap.empty()) ranges.push_back(heap);
  mappings.close();
  return ranges;
}

}  // namespace

void HookSource::add_user() {
  const std::lock_guard locked(starting_);
  patch_and_prove();
  if (users_ == 0) {
    dispatcher_.set_hooks_reporting(true, lasting_memory());
    report_calls_to(&dispatcher_);
  }
  ++users_;
}

void HookSource::remove_user() noexcept {
  const std::lock_guard locked(starting_);
  if (--users_ != 0) return;
  report_calls_to(nullptr);
  dispatcher_.set_hooks_reporting(false);
}

void HookSource::patch_and_prove() {
  if (!hooks_intact()) report_overwrite();
  install_hooks();
  proved_ = prove_hooks_fire();
  if (!proved_) dispatcher_.probe_always();
}

// The loader unmaps by raw calls, so an object that can be unloaded needs more than hooks.
bool HookSource::suffices_for(const Mapping& mapping, bool promised) const noexcept {
  const auto has_it = [&](Range segment) { return segment.overlaps(mapping.range); };
  return proved_ && (promised || (mapping.backing == Backing::private_file &&
                                  std::ranges::any_of(first_segments.never_unloaded, has_it)));
}

const Refusal* HookSource::prepare() noexcept try {
  if (hooks_intact()) return nullptr;
  const std::lock_guard locked(starting_);
  patch_and_prove();
  return nullptr;
} catch (const std::exception&) {
  return &kMonitorLost;
}

}  // namespace pindown::detail
