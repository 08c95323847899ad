// The parts of an ELF file that the scan reads. The bytes may be anything. Nothing here allocates.
#pragma once

#include <elf.h>

#include "notify/scan/instruction.hpp"

namespace pindown::detail {

// Addresses are those that the file names, before the loader has moved it.
class ElfFile {
 public:
  explicit ElfFile(std::span<const uint8_t> bytes) noexcept;

  // Whether it is a program or a library of this processor's.
  [[nodiscard]] bool is_loadable() const noexcept { return header_.e_phnum != 0; }

  // Calls `visit` with each executable segment, and its offset in the file.
  template <typename Visit>
  void for_each_executable_segment(Visit visit) const {
    for (size_t i = 0; i < header_.e_phnum; ++i) {
      const Elf64_Phdr header = segment(i);
      if (header.p_type == PT_LOAD && (header.p_flags & PF_X) != 0) visit(contents(header), header.p_offset);
    }
  }
  // Calls `visit` with the parts of the segment that are instructions. Constants may share it with them.
  template <typename Visit>
  void for_each_text(Code segment, Visit visit) const {
    bool listed = false;
    for (size_t i = 0; i < header_.e_shnum; ++i) {
      const auto section = file_.read<Elf64_Shdr>(header_.e_shoff + i * sizeof(Elf64_Shdr));
      const Code text = segment.part({section.sh_addr, section.sh_addr + section.sh_size});
      if ((section.sh_flags & SHF_EXECINSTR) == 0 || text.bytes.empty()) continue;
      listed = true;
      visit(text);
    }
    if (!listed) visit(segment);
  }

  // That of the file's first byte.
  [[nodiscard]] uintptr_t lowest_address() const noexcept;
  // The segment that has the address, or nothing.
  [[nodiscard]] Code segment_at(uintptr_t address) const noexcept;

  struct Function {
    Range range;
    bool described = false;  // if not, the range is the gap between two functions that are
  };
  // What the unwind table says of the address.
  [[nodiscard]] Function function_at(uintptr_t address) const noexcept;

 private:
  [[nodiscard]] Elf64_Phdr segment(size_t index) const noexcept {
    return file_.read<Elf64_Phdr>(header_.e_phoff + index * sizeof(Elf64_Phdr));
  }
  [[nodiscard]] Code contents(const Elf64_Phdr& segment) const noexcept;

  Code file_;
  Elf64_Ehdr header_;
  Code unwind_index_;
  Code unwind_entries_;
  size_t functions_ = 0;
};

}  // namespace pindown::detail
