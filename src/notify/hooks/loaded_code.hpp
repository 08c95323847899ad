// Sees to it that every piece of code in the process has been scanned and hooked, or else raises doubt.
#pragma once

#include "notify/hooks/doubt.hpp"
#include "notify/hooks/mapped_file.hpp"
#include "notify/hooks/patcher.hpp"
#include "notify/maps/mappings.hpp"
#include "notify/scan/scan.hpp"

namespace pindown::detail {

// Thread-safe, and safe beneath malloc. Its callers have blocked signals.
class LoadedCode {
 public:
  LoadedCode(Patcher& patcher, Doubt& doubt) : patcher_(patcher), doubt_(doubt) {}

  // Examines all the code that it does not know.
  void survey() noexcept;

  // Each comes after its call has worked, and before that returns.
  void after_map(Range range, int protection, int flags, int file) noexcept;
  void after_protect(Range range, int protection) noexcept;
  // For a mapping that has come to the range in another way.
  void examine(Range range) noexcept;

  [[nodiscard]] bool overlaps(Range range) noexcept;
  // Makes a call that unmaps the range, and returns its result. No new code there is examined before the old
  // is forgotten.
  template <typename Call>
  long unmapping(Range range, Call call) noexcept {
    return forget_stacks(range) ? unmap_code(range, std::ref(call)) : call();
  }

 private:
  using Name = std::array<char, 512>;

  template <typename Body>
  bool with_records(Body body) noexcept {
    return doubt_.with_lock(records_, body);
  }
  template <typename Body>
  void with_scanner(Body body) noexcept {
    doubt_.with_lock(scanning_, body, std::chrono::seconds(60));
  }
  // Returns whether there may be code in the range.
  bool forget_stacks(Range range) noexcept;
  long unmap_code(Range range, const std::function<long()>& call) noexcept;
  bool is_stack(const Mapping& mapping) noexcept;

  // These need `scanning_`.
  void examine_mapping(const Mapping& mapping, Range range, int known_file, bool by_the_loader) noexcept;
  void examine_file(const Mapping& mapping, Range range, const MappedFile& mapped,
                    bool by_the_loader) noexcept;
  void hook_segment(const ElfFile& file, Code segment, uintptr_t shift, Range range,
                    const CodeSource& source) noexcept;
  void search_memory(Range range, bool only_written, Code original = {}) noexcept;
  void note_read_only(Range range) noexcept;

  Patcher& patcher_;
  Doubt& doubt_;
  Decoder& decoder_ = Decoder::get();
  Arena arena_;
  Pool<RangeSet::Piece> pieces_{arena_};
  std::atomic<bool> is_surveyed_ = false;
  std::atomic<bool> looked_after_loader_ = false;

  SpinLock scanning_;  // a scan may take long, so only calls that concern code wait for it
  Name name_{};        // of the file that is being examined

  SpinLock records_;
  RangeSet code_{pieces_};      // has been executable
  RangeSet scanned_{pieces_};   // of those, the files' whose sites the patcher knows
  RangeSet writable_{pieces_};  // of those, the files' that are being patched
  RangeSet stacks_{pieces_};
};

}  // namespace pindown::detail
