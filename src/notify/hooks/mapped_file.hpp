// The file behind a mapping of code, mapped once more to be read. Nobody's patches or breakpoints are in it,
// and the pages that a scan reads do not stay in the process.
#pragma once

#include "base/descriptor.hpp"
#include "notify/maps/mapping.hpp"
#include "notify/scan/elf_file.hpp"

namespace pindown::detail {

// Safe beneath malloc.
class MappedFile {
 public:
  // In place of a descriptor: whether the program may have a record lock on the file.
  static constexpr int kNotLocked = -1;
  static constexpr int kMayBeLocked = -2;

  // `known` is the descriptor from which the mapping has just been made, or one of those.
  MappedFile(const Mapping& mapping, const char* name, int known) noexcept;
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() { unmap(); }

  // Empty if the file cannot be read, or if its name now leads to another.
  [[nodiscard]] std::span<const uint8_t> bytes() const noexcept { return bytes_; }
  [[nodiscard]] int descriptor() const noexcept { return number_; }

 private:
  // Returns the inode, or 0.
  uint64_t map(int file) noexcept;
  void unmap() noexcept;
  [[nodiscard]] bool has_same_header(const Mapping& mapping) const noexcept;

  Descriptor opened_;
  int number_ = -1;
  std::span<const uint8_t> bytes_;
};

}  // namespace pindown::detail
