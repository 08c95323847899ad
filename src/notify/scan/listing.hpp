// The instructions of one function, and the ways that lead to each.
#pragma once

#include "base/page_vector.hpp"
#include "notify/scan/decoder.hpp"
#include "notify/scan/elf_file.hpp"
#include "notify/scan/site.hpp"

namespace pindown::detail {

// Safe beneath malloc.
class Listing {
 public:
  struct Line : Instruction {
    bool is_target = false;  // of one of the listing's own branches
    bool is_entry = false;   // it may be reached from anywhere
    bool is_dead = false;    // filler that never runs
    uint32_t traced = 0;     // the registers that have been followed back from here
  };

  // Decodes the range, or as much of its start as is valid. It is empty if there is no memory.
  void decode(Decoder& decoder, Code text, Range range) noexcept;
  [[nodiscard]] Range range() const noexcept { return range_; }
  [[nodiscard]] std::span<Line> lines() const noexcept { return {lines_.begin(), lines_.end()}; }
  // The instruction that has this byte, or null.
  [[nodiscard]] Line* line_at(uintptr_t address) const noexcept;

  // Marks where branches and jump tables lead. The caller has marked the ways in from other functions.
  void mark_targets(const ElfFile& file) noexcept;

  // These are for a system call of the listing's, once all is marked.

  // Whether every way there sets a number that needs no hook.
  [[nodiscard]] bool is_harmless(Line& call) noexcept;
  // Whether the instructions just before it move a number or an argument into place.
  [[nodiscard]] bool is_prepared(const Line& call) const noexcept;
  [[nodiscard]] Site site_of(const Line& call, Code text) const noexcept;

 private:
  void mark_table(Code segment, uintptr_t table) noexcept;
  bool holds_harmless_number(Line& line, int holder, int depth) noexcept;

  PageVector<Line> lines_;
  Range range_;
};

}  // namespace pindown::detail
