#include "notify/hooks/loaded_code.hpp"

#include <gnu/libc-version.h>
#include <link.h>

#include "notify/maps/page_map.hpp"
#include "notify/maps/programs_descriptors.hpp"

#if defined(PINDOWN_THREAD_SANITIZER)
extern "C" void __tsan_init();
#endif

namespace pindown::detail {
namespace {

constexpr int kWritableCode = PROT_WRITE | PROT_EXEC;

// In a build with ThreadSanitizer, our own code cannot run beneath its runtime.
bool cannot_be_hooked([[maybe_unused]] const Mapping& mapping) {
#if defined(PINDOWN_THREAD_SANITIZER)
  return mapping.range.overlaps(pages_of(reinterpret_cast<uintptr_t>(__tsan_init), 1));
#else
  return false;
#endif
}

// Code comes and goes through these two, and they themselves stay.
bool is_libc_or_the_loader(const Mapping& mapping) {
  return mapping.range.overlaps(pages_of(_r_debug.r_brk, 1)) ||
         mapping.range.overlaps(pages_of(reinterpret_cast<uintptr_t>(gnu_get_libc_version), 1));
}

}  // namespace

// Nothing is unmapped through a hook meanwhile, so the first round hooks those who would unmap code. More may
// be mapped through a site that has no hook yet, so it looks until it finds nothing new.
void LoadedCode::survey() noexcept {
  constexpr int kMostRounds = 8;
  with_scanner([&] {
    const bool has_locks = descriptor_with_record_lock() >= 0;  // spares a search for each file
    PageVector<Mapping> found;
    for (int round = 0; round < kMostRounds; ++round) {
      found.clear();
      bool complete = true;
      const bool listed = Mappings().for_each([&](const Mapping& mapping) {
        if ((*mapping.protection & PROT_EXEC) == 0 || patcher_.is_stub(mapping.range.begin) ||
            (round == 0 && !is_libc_or_the_loader(mapping)) ||
            with_records([&] { return code_.contains(mapping.range); }))
          return true;
        return complete = found.push_back(mapping);
      });
      if (!listed || !complete) return doubt_.raise("a list of mappings that cannot be read");
      if (found.size() == 0 && round != 0) return;
      for (const Mapping& mapping : found)
        examine_mapping(mapping, mapping.range, has_locks ? MappedFile::kMayBeLocked : MappedFile::kNotLocked,
                        false);
    }
    doubt_.raise("code that kept changing as the hooks went in");
  });
  is_surveyed_ = true;
}

void LoadedCode::after_map(Range range, int protection, int flags, int file) noexcept {
  if ((flags & MAP_STACK) != 0) with_records([&] { return stacks_.add(range); });
  const bool by_the_loader = (flags & MAP_DENYWRITE) != 0;
  if ((protection & PROT_EXEC) != 0) {
    with_scanner([&] {
      if (const std::optional<Mapping> mapping = Mappings().covering_in_full(range)) {
        examine_mapping(*mapping, range, (flags & MAP_ANONYMOUS) != 0 ? MappedFile::kNotLocked : file,
                        by_the_loader);
      } else {
        doubt_.raise("code that cannot be read");
      }
    });
  }
  // The loader may have been in the middle of mapping a library's code when its site got the hook. Its next
  // call is for the same library.
  if (by_the_loader && !looked_after_loader_.exchange(true)) survey();
}

void LoadedCode::after_protect(Range range, int protection) noexcept {
  if ((protection & PROT_EXEC) != 0) return examine(range);
  if (with_records([&] { return writable_.overlaps(range); })) with_scanner([&] { note_read_only(range); });
}

bool LoadedCode::overlaps(Range range) noexcept {
  return with_records([&] { return code_.overlaps(range); });
}

bool LoadedCode::forget_stacks(Range range) noexcept {
  return !range.empty() && with_records([&] {
    stacks_.erase_at_least(range);
    return !is_surveyed_ || code_.overlaps(range);
  });
}

long LoadedCode::unmap_code(Range range, const std::function<long()>& call) noexcept {
  std::optional<long> result;
  with_scanner([&] {
    if (is_error(*(result = call()))) return;
    with_records([&] {
      code_.erase_at_least(range);
      scanned_.erase_at_least(range);
      return true;
    });
    patcher_.forget(range);
    note_read_only(range);
  });
  return result ? *result : call();
}

void LoadedCode::examine(Range range) noexcept {
  with_scanner([&] {
    for (Mappings mappings; !range.empty();) {
      const std::optional<Mapping> mapping = mappings.covering_in_full(range);
      // A call that fails at a hole has done its work up to there.
      if (!mapping && raw_syscall(SYS_msync, range.begin, 1, MS_ASYNC) == -ENOMEM) return;
      if (!mapping) return doubt_.raise("code that cannot be read");
      if ((*mapping->protection & PROT_EXEC) != 0)
        examine_mapping(*mapping, range.intersection(mapping->range), MappedFile::kMayBeLocked, false);
      range.begin = mapping->range.end;
    }
  });
}

// GCC's trampolines make every stack executable. One that is older than the hooks shows by its guard.
bool LoadedCode::is_stack(const Mapping& mapping) noexcept {
  constexpr size_t kLargestGuard = size_t{64} << 10;
  const Range main_stack = pages_of(getauxval(AT_RANDOM), 1);
  if (mapping.backing != Backing::anonymous) return false;
  if (mapping.range.contains(main_stack) || with_records([&] { return stacks_.contains(mapping.range); }))
    return true;
  Mappings mappings;
  const Mapping main = mappings.covering_in_full(main_stack).value_or(Mapping());
  const Mapping below = mappings.covering_in_full(pages_of(mapping.range.begin - 1, 1)).value_or(Mapping());
  return (main.protection.value_or(0) & PROT_EXEC) != 0 && below.protection == PROT_NONE &&
         below.range.size() <= kLargestGuard;
}

void LoadedCode::examine_mapping(const Mapping& mapping, Range range, int known_file,
                                 bool by_the_loader) noexcept {
  const bool recorded = with_records([&] { return code_.add(range); });
  const bool has_a_file = mapping.file != Mapping::File();
  if (mapping.backing == Backing::special && !has_a_file) return;  // the kernel's own
  name_.fill(0);
  if (has_a_file) read_file_name(mapping.range, std::span(name_).first(name_.size() - 1));
  const std::string_view name = has_a_file ? name_.data() : "anonymous memory";

  if (!recorded || cannot_be_hooked(mapping)) return doubt_.raise("code that cannot be scanned", name);
  if (mapping.backing != Backing::anonymous && mapping.backing != Backing::private_file)
    return doubt_.raise("code that another mapping can write", name);
  if ((*mapping.protection & kWritableCode) == kWritableCode) {
    if (mapping.backing == Backing::private_file && with_records([&] { return writable_.add(range); }))
      return doubt_.begin_passing(name);
    if (!is_stack(mapping)) doubt_.raise("writable code", name);
    return;
  }
  if (mapping.backing == Backing::anonymous) return search_memory(range, true);
  const MappedFile file(mapping, name_.data(), known_file);
  if (file.bytes().empty() && mapping.in_memory)
    return doubt_.raise("code that another mapping can write", name);
  if (file.bytes().empty()) {
    search_memory(range, false);
  } else {
    examine_file(mapping, range, file, by_the_loader);
  }
  note_read_only(range);
}

void LoadedCode::examine_file(const Mapping& mapping, Range range, const MappedFile& mapped,
                              bool by_the_loader) noexcept {
  const ElfFile file(mapped.bytes());
  if (!file.is_loadable()) return doubt_.raise("code that another mapping can write", name_.data());
  const uintptr_t file_start = mapping.range.begin - mapping.offset;  // where its first byte would be
  const CodeSource source{mapped.descriptor(), -file_start};
  const bool is_scanned = with_records([&] { return scanned_.contains(range); });
  if (is_scanned && !patcher_.hook_again(range, source))
    doubt_.raise("a system call that cannot be hooked", name_.data());

  Range in_segments;
  file.for_each_executable_segment([&](Code segment, uint64_t offset) {
    const Range pages = pages_of(file_start + offset, segment.bytes.size()).intersection(range);
    if (pages.empty()) return;
    in_segments = in_segments.hull(pages);
    if (!is_scanned) hook_segment(file, segment, file_start + offset - segment.address, pages, source);
  });
  with_records([&] { return scanned_.add(in_segments); });
  // The loader maps more than the code at first, and then puts the data over that.
  if (by_the_loader) return;
  if (in_segments.empty()) in_segments = {range.begin, range.begin};
  search_memory({range.begin, in_segments.begin}, false);
  search_memory(in_segments, true, {file_start, mapped.bytes()});
  search_memory({in_segments.end, std::min(range.end, pages_of(file_start, mapped.bytes().size()).end)},
                false);
}

// `shift` leads from the file's addresses to those in memory.
void LoadedCode::hook_segment(const ElfFile& file, Code segment, uintptr_t shift, Range range,
                              const CodeSource& source) noexcept {
  file.for_each_text(segment, [&](Code text) {
    Scan scan(decoder_, file, text);
    const Range in_memory = range.intersection({text.address + shift, text.range().end + shift});
    if (in_memory.empty()) return;
    scan.for_each_candidate({in_memory.begin - shift, in_memory.end - shift}, [&](Scan::Finding finding) {
      if (finding.verdict == Scan::Verdict::unproved)
        doubt_.raise("bytes that may be a system call", name_.data());
      if (finding.verdict != Scan::Verdict::needs_hook) return;
      Site site = scan.site(finding.address);
      site.address += shift;
      if (!patcher_.hook(site, source)) doubt_.raise("a system call that cannot be hooked", name_.data());
    });
  });
}

// For code that no file describes. It is never patched, since its maker may move or rewrite it.
void LoadedCode::search_memory(Range range, bool only_written, Code original) noexcept {
  if (range.empty() || doubt_.is_lasting()) return;
  const std::string_view name = name_[0] != 0 ? name_.data() : "anonymous memory";
  PageMap page_map;
  if (only_written) page_map.open();
  for (Range run; !(run = page_map.first_written(range)).empty(); range.begin = run.end) {
    Range readable{run.begin - (is_readable(run.begin - page_size()) ? page_size() : 0), run.begin};
    while (readable.end <= run.end && is_readable(readable.end)) readable.end += page_size();
    if (readable.end < run.end) return doubt_.raise("code that cannot be read", name);
    const Code memory{readable.begin, {static_cast<const uint8_t*>(readable.pointer()), readable.size()}};
    const Code searched = memory.part({run.begin - (kSystemCallBytes - 1), run.end + (kSystemCallBytes - 1)});
    for (uintptr_t at = searched.address; (at = Decoder::next_candidate(searched.from(at))) < run.end; ++at) {
      if (original.read<uint16_t>(at) != memory.read<uint16_t>(at) && !patcher_.is_stub(at) &&
          Scan::may_be_a_call(decoder_, memory, at))
        return doubt_.raise("a system call in code that no file describes", name);
    }
  }
}

void LoadedCode::note_read_only(Range range) noexcept {
  if (with_records([&] { return writable_.erase(range) && writable_.empty(); })) doubt_.end_passing();
}

}  // namespace pindown::detail
