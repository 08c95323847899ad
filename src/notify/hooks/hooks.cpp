#include "notify/hooks/hooks.hpp"

#include "base/blocked_signals.hpp"
#include "base/error.hpp"
#include "notify/hooks/moving_calls.hpp"

[[gnu::used]] std::atomic<pindown::detail::HookStack*> pindown_hook_stacks;

namespace pindown::detail {
namespace {

// A forked child inherits these with its parent's stubs. It finds the table zeroed, so its calls go straight
// on.
bool* table;
Patcher* patcher;

std::atomic<Hooks*> current;
std::atomic<bool> saw_proof;
constexpr uintptr_t kProofAddress = 1;

// Above the stack lies the room for the registers, and above that its head.
HookStack* new_stack() noexcept {
  constexpr size_t kBytes = size_t{256} << 10;  // a backend's unpin may run on it
  constexpr size_t kHeadBytes = 64;
  auto* pages = static_cast<char*>(map_pages(kBytes));
  if (pages == nullptr) return nullptr;
  raw_syscall(SYS_mprotect, pages, page_size(), PROT_NONE);
  return reinterpret_cast<HookStack*>(pages + kBytes - kHeadBytes);
}

Patcher& prepare() {
  if (table == nullptr) table = static_cast<bool*>(map_pages_wiped_on_fork(UINT16_MAX + 1));
  // A child leaves its parent's stacks alone. It may be running on one, and others hold dead frames.
  HookStack* const stack = new_stack();
  if (stack == nullptr) fail_to_map(page_size());
  pindown_hook_stacks = stack;
  if (patcher == nullptr) patcher = new Patcher(table);
  patcher->forget_what_is_gone();
  return *patcher;
}

// The hooks are in place, and no change is delivered meanwhile, so the list cannot be out of date.
void learn_private_memory(Dispatcher& dispatcher) {
  Mapping object;  // the mappings of one file that lie side by side
  bool has_code = false;
  dispatcher.with_lock([&] {
    Mappings().for_each([&](const Mapping& mapping) {
      const bool accessible = (*mapping.protection & (PROT_READ | PROT_WRITE)) != 0;
      if (mapping.backing == Backing::anonymous)
        dispatcher.learn({mapping.range, accessible ? Effect::map_private : Effect::map_reserved});
      if (mapping.backing != Backing::private_file) return true;
      has_code = has_code && mapping.file == object.file;
      if (mapping.file != object.file || mapping.range.begin != object.range.end) object = mapping;
      object.range.end = mapping.range.end;
      has_code = has_code || (*mapping.protection & PROT_EXEC) != 0;
      if (has_code) dispatcher.learn({object.range, Effect::map_private});
      return true;
    });
  });
}

bool libc_comes_to_a_hook() {
  const int saved = errno;
  saw_proof = false;
  syscall(SYS_munmap, kProofAddress, 0);
  errno = saved;
  return saw_proof;
}

}  // namespace

Hooks::Hooks(Dispatcher& dispatcher, Backstop& backstop, Doubt& doubt)
    : dispatcher_(dispatcher), backstop_(backstop), code_(prepare(), doubt), rings_(dispatcher, doubt) {
  if (!can_keep_registers() || runs_under_valgrind()) {
    doubt.raise(can_keep_registers() ? "a program that runs under Valgrind"
                                     : "a processor that has no hooks");
    return;
  }
  {
    const BlockedSignals blocked;
    current = this;
    for (const long number : kObservedNumbers) __atomic_store_n(&table[number], true, __ATOMIC_SEQ_CST);
    for (const long number : kMovingNumbers) __atomic_store_n(&table[number], true, __ATOMIC_SEQ_CST);
    code_.survey();
    rings_.survey();
    learn_private_memory(dispatcher);
  }
  work_ = libc_comes_to_a_hook();
  if (!work_) doubt.raise("calls that do not come to their hooks");
}

}  // namespace pindown::detail

using namespace pindown::detail;

#if defined(PINDOWN_THREAD_SANITIZER)
// glibc discards the rest of an exiting thread's stack after ThreadSanitizer has let go of the thread, when
// instrumented code would crash. So that one call, known by its range, is left out: it only saves memory.
static bool observe(SystemCall* call, HookStack* stack) noexcept;
[[gnu::used, clang::disable_sanitizer_instrumentation]] bool pindown_observe(SystemCall* call,
                                                                             HookStack* stack) noexcept {
  constexpr uintptr_t kSpared = 64 << 10;  // more than glibc leaves below the stack pointer
  const auto* words = reinterpret_cast<const uintptr_t*>(call);
  if (call->number == SYS_madvise && reinterpret_cast<uintptr_t>(call) - (words[1] + words[2]) < kSpared) {
    call->number = 0;
    return true;
  }
  __tsan_acquire(stack);  // it cannot see the assembly hand the stack from thread to thread
  const bool made = observe(call, stack);
  __tsan_release(stack);
  return made;
}
[[gnu::noinline]] static bool observe(SystemCall* call, HookStack* stack) noexcept {
#else
[[gnu::used]] bool pindown_observe(SystemCall* call, HookStack* stack) noexcept {
#endif
  if (stack->next == nullptr) stack->next = new_stack();
  if (call->number == SYS_munmap && call->arguments[0] == kProofAddress) saw_proof = true;
  if (const Range pages = pages_to_move(*call); !pages.empty() && before_pages_move != nullptr)
    before_pages_move.load()(pages);
  const HookedCalls::Result result = current.load()->observe(*call);
  if (result) call->set_result(*result);
  return result.has_value();
}
