#include "notify/hook_source.hpp"

#include <link.h>
#include <sys/auxv.h>

#include <vector>

#include "notify/hooked_calls.hpp"
#include "notify/hooks.hpp"

namespace pindown::detail {
namespace {

// The data of the objects that are loaded with the library. The loader's list needs its lock, so it is read
// only then.
std::vector<Range> loaded_segments() {
  std::vector<Range> segments;
  const auto add = [](dl_phdr_info* object, size_t /*size*/, void* list) {
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type == PT_LOAD && segment.p_memsz != 0 && (segment.p_flags & PF_X) == 0)
        static_cast<std::vector<Range>*>(list)->push_back(
            pages_of(object->dlpi_addr + segment.p_vaddr, segment.p_memsz));
    }
    return 0;
  };
  dl_iterate_phdr(add, &segments);
  return segments;
}
// Never destroyed, as caches may be made until the process ends.
const std::vector<Range>& first_segments = *new auto(loaded_segments());

// Memory that is older than the hooks, and that no raw unmap frees for another thread to map again.
std::vector<Range> lasting_memory() {
  constexpr uintptr_t kStackRoom = uintptr_t{128} << 20;  // the kernel maps nothing so close below the stack
  std::vector<Range> ranges = first_segments;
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

const Refusal* HookSource::prepare() noexcept try {
  if (hooks_intact()) return nullptr;
  const std::lock_guard locked(starting_);
  patch_and_prove();
  return nullptr;
} catch (const std::exception&) {
  return &kMonitorLost;
}

}  // namespace pindown::detail
