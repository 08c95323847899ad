// Finds the system call instructions in machine code. docs/architecture.md lists the steps.
//
// A candidate is decoded from the start of its function, which the unwind table gives. Without a table, as in
// Go, it counts as code only if the instructions before it prepare a call and those after it do not lead to a
// fault. If those two signs disagree, it is doubt.
#pragma once

#include "notify/scan/listing.hpp"

namespace pindown::detail {

// It goes through one section of text. Safe beneath malloc.
class Scan {
 public:
  enum class Verdict : uint8_t {
    no_instruction,  // the bytes are part of another one, or data
    harmless,        // it never makes a call that a hook must see
    needs_hook,
    unproved,
  };
  struct Finding {
    uintptr_t address;
    Verdict verdict;
  };

  Scan(Decoder& decoder, const ElfFile& file, Code text) noexcept
      : decoder_(decoder), file_(file), text_(text) {}

  // Calls `visit` with the Finding for each place in the range that could be a system call.
  template <typename Visit>
  void for_each_candidate(Range range, Visit visit) {
    for (Code left = text_.part(range); !left.bytes.empty();) {
      const uintptr_t address = Decoder::next_candidate(left);
      if (address != left.range().end) visit(Finding{address, judge(address)});
      left = left.from(address + 1);
    }
  }
  // For the latest finding, if it needs a hook.
  [[nodiscard]] Site site(uintptr_t address) const noexcept {
    return listing_.site_of(*listing_.line_at(address), text_);
  }

  // For code of which nothing is known: whether the candidate could be a system call that is not ours.
  static bool may_be_a_call(Decoder& decoder, Code code, uintptr_t candidate) noexcept;

 private:
  Verdict judge(uintptr_t candidate) noexcept;
  Verdict judge_without_function(uintptr_t candidate, Range gap) noexcept;
  Verdict judge_in_listing(uintptr_t candidate) noexcept;
  void list(Range range) noexcept;
  bool find_far_entries() noexcept;

  Decoder& decoder_;
  const ElfFile& file_;
  const Code text_;
  Listing listing_;
  Range listed_function_;  // empty unless the listing has all of it
  bool marked_ = false;
  PageVector<uint8_t> far_entries_;  // a bit for each byte that another function may branch to
};

}  // namespace pindown::detail
