#include "notify/scan/elf_file.hpp"

namespace pindown::detail {
namespace {

#if defined(__x86_64__)
constexpr uint16_t kMachine = EM_X86_64;
#else
constexpr uint16_t kMachine = EM_AARCH64;
#endif

// Every linker writes the index alike: a header, and then pairs of 32-bit offsets, sorted by the first.
constexpr uint32_t kUsualIndex = 0x3b031b01;
constexpr size_t kIndexHeader = 12;
constexpr size_t kIndexRow = 8;

}  // namespace

ElfFile::ElfFile(std::span<const uint8_t> bytes) noexcept
    : file_{0, bytes}, header_(file_.read<Elf64_Ehdr>(0)) {
  constexpr size_t kMostSegments = 256;
  if (std::memcmp(header_.e_ident, ELFMAG, SELFMAG) != 0 || header_.e_ident[EI_CLASS] != ELFCLASS64 ||
      header_.e_machine != kMachine || header_.e_phentsize != sizeof(Elf64_Phdr) ||
      header_.e_phnum > kMostSegments)
    header_ = {};
  if (header_.e_shentsize != sizeof(Elf64_Shdr)) header_.e_shnum = 0;
  for (size_t i = 0; i < header_.e_phnum; ++i) {
    if (segment(i).p_type == PT_GNU_EH_FRAME) unwind_index_ = contents(segment(i));
  }
  const uintptr_t index = unwind_index_.address;
  if (unwind_index_.bytes.size() < kIndexHeader || unwind_index_.read<uint32_t>(index) != kUsualIndex) return;
  unwind_entries_ = segment_at(index + 4 + unwind_index_.read<int32_t>(index + 4));
  functions_ = std::min<size_t>(unwind_index_.read<uint32_t>(index + 8),
                                (unwind_index_.bytes.size() - kIndexHeader) / kIndexRow);
}

Code ElfFile::contents(const Elf64_Phdr& segment) const noexcept {
  constexpr uint64_t kHighest = uint64_t{1} << 60;  // so that no sum wraps
  if (segment.p_vaddr > kHighest) return {};
  return {segment.p_vaddr, file_.part({segment.p_offset, segment.p_offset + segment.p_filesz}).bytes};
}

uintptr_t ElfFile::lowest_address() const noexcept {
  for (size_t i = 0; i < header_.e_phnum; ++i) {
    if (segment(i).p_type == PT_LOAD) return segment(i).p_vaddr - segment(i).p_offset;
  }
  return 0;
}

Code ElfFile::segment_at(uintptr_t address) const noexcept {
  for (size_t i = 0; i < header_.e_phnum; ++i) {
    const Elf64_Phdr header = segment(i);
    if (header.p_type == PT_LOAD && address - header.p_vaddr < header.p_filesz) return contents(header);
  }
  return {};
}

ElfFile::Function ElfFile::function_at(uintptr_t address) const noexcept {
  const auto cell = [&](size_t row, size_t column) -> uintptr_t {
    const uintptr_t index = unwind_index_.address;
    return index + unwind_index_.read<int32_t>(index + kIndexHeader + row * kIndexRow + column * 4);
  };
  size_t above = 0;  // the first row that begins above the address
  for (size_t end = functions_; above < end;) {
    const size_t middle = (above + end) / 2;
    if (cell(middle, 0) <= address) {
      above = middle + 1;
    } else {
      end = middle;
    }
  }
  Function gap{{0, above < functions_ ? cell(above, 0) : UINTPTR_MAX}};
  if (above == 0) return gap;

  // An entry has its length, a link, the function's start and its size. Another encoding shows in the start.
  const uintptr_t begin = cell(above - 1, 0);
  const uintptr_t start = cell(above - 1, 1) + 8;
  const bool usual = start + unwind_entries_.read<int32_t>(start) == begin;
  const uintptr_t end = begin + (usual ? unwind_entries_.read<uint32_t>(start + 4) : 0);
  if (address < end) return {{begin, end}, true};
  gap.range.begin = end;
  return gap;
}

}  // namespace pindown::detail
