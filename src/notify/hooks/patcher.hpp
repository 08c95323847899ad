// Gives sites their hooks: a jump to a stub. On aarch64 that always fits. On x86-64 it takes five bytes, a
// system call has two, and no jump may cover the start of a second instruction, where a thread could be.
//
//   Direct               A jump over a long instruction that leads to the site. The stub runs that.
//   Through filler       A short jump to padding that never runs, where the long one is.
//   Through a neighbour  A short jump into a nearby long instruction, which becomes two overlapping jumps.
#pragma once

#include "base/page_vector.hpp"
#include "notify/hooks/code_pages.hpp"
#include "notify/hooks/machine_code.hpp"
#include "notify/scan/site.hpp"

namespace pindown::detail {

// Not thread-safe. Safe beneath malloc. A hook goes only with its code, since a thread may be in its stub.
class Patcher {
 public:
  // The table says for each number whether a stub should take it to `observe`.
  explicit Patcher(const bool* table) : table_(table) {}

  // True if the site has a hook on return, or if another library has patched it away.
  bool hook(const Site& site, const CodeSource& source) noexcept;
  // The same for the sites that are known, after others may have patched the range.
  bool hook_again(Range range, const CodeSource& source) noexcept;
  // The range has been unmapped.
  void forget(Range range) noexcept;
  // For a forked child, which has not followed its unmaps.
  void forget_what_is_gone() noexcept;

  [[nodiscard]] bool is_stub(uintptr_t address) const noexcept;

 private:
  // Bytes that we have written over a program's.
  struct Edit {
    [[nodiscard]] bool is_intact() const noexcept;

    uintptr_t address = 0;
    uint8_t length = 0;
    std::array<uint8_t, 7> bytes{};
  };
  struct Hook {
    [[nodiscard]] bool is_intact() const noexcept;

    Site site;  // its address is 0 in a free record
    Edit first_jump{};
    Edit relay{};
    uintptr_t stub = 0;
    uintptr_t neighbours_stub = 0;  // if there is one, both have pages of their own
  };

  bool place_directly(Hook& hook, Range place) noexcept;
  bool place_through_filler(Hook& hook, Range place) noexcept;
  bool place_through_neighbour(Hook& hook, Range place) noexcept;
  bool write_stub(Hook& hook, Range place) noexcept;
  uintptr_t find_room(uintptr_t site) noexcept;
  static void release(Hook& hook) noexcept;

  const bool* const table_;
  PageVector<Hook> hooks_;
  PageVector<uintptr_t> stub_pages_;
};

}  // namespace pindown::detail
