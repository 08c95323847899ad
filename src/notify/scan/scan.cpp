#include "notify/scan/scan.hpp"

namespace pindown::detail {
namespace {

using Flow = Instruction::Flow;
using Verdict = Scan::Verdict;

constexpr size_t kQuickLook = 32;
constexpr size_t kLongLook = 256;  // further than a short branch reaches

bool calls_the_kernel(const Instruction& instruction) {
  return instruction.flow == Flow::system_call || instruction.flow == Flow::foreign_call;
}

// raw_syscall follows its instruction with a mark.
bool is_ours(Code code, uintptr_t candidate) {
  return code.read<uint64_t>(candidate + kSystemCallBytes) == kOwnCallMark;
}

struct Approach {
  bool may_start = false;   // some reading of the bytes before makes the candidate a system call
  uintptr_t agreed_at = 0;  // if every reading does, the place from which they all agree
};

// Instructions differ in length, so bytes can be read in several ways. But one of any 15 bytes begins an
// instruction. This follows all 15, and they soon fall into step.
Approach approach(Decoder& decoder, Code code, uintptr_t candidate, size_t distance) {
  if (Decoder::kShortest == Decoder::kLongest)
    return {true, std::max(code.address, candidate - std::min(candidate, distance))};
  const bool from_the_start = candidate - code.address <= distance;
  const uintptr_t begin = from_the_start ? code.address : candidate - distance;
  constexpr uint32_t kAnyStart = (1U << Decoder::kLongest) - 1;
  uint32_t starts = from_the_start ? 1 : kAnyStart;  // a bit for each byte from `at` on
  Approach result;
  for (uintptr_t at = begin; at <= candidate; ++at, starts >>= 1) {
    if (starts == 1 && result.agreed_at == 0) result.agreed_at = at;
    if ((starts & 1) == 0) continue;
    const Instruction instruction = decoder.decode(code.from(at));
    if (calls_the_kernel(instruction) && instruction.end() == candidate + kSystemCallBytes)
      result.may_start = true;
    if (instruction.is_valid()) {
      starts |= 1U << instruction.length;
    } else if (starts == 1 || instruction.flow == Flow::unknown) {  // code may begin anywhere after data
      starts |= kAnyStart << 1;
      result.agreed_at = 0;
    }
  }
  return result;
}

// Whether a program that made the call would crash before it could do anything else.
bool leads_to_a_fault(Decoder& decoder, Code code, uintptr_t candidate) {
  constexpr int kMostSteps = 64;
  uintptr_t at = candidate + kSystemCallBytes;
  for (int steps = 0; steps < kMostSteps && at < code.range().end; ++steps) {
    const Instruction instruction = decoder.decode(code.from(at));
    if (instruction.flow == Flow::fault) return true;
    if (instruction.flow != Flow::onward && instruction.flow != Flow::branch) break;
    at = instruction.end();
  }
  return false;
}

}  // namespace

bool Scan::may_be_a_call(Decoder& decoder, Code code, uintptr_t candidate) noexcept {
  // The first bytes need not begin an instruction, so the look begins within them.
  const size_t distance = std::min(candidate - code.address, kLongLook + 1) - 1;
  return !is_ours(code, candidate) && (candidate - code.address <= Decoder::kLongest ||
                                       approach(decoder, code, candidate, distance).may_start);
}

Verdict Scan::judge(uintptr_t candidate) noexcept {
  if (is_ours(text_, candidate)) return Verdict::harmless;
  if (listed_function_.overlaps({candidate, candidate + 1})) return judge_in_listing(candidate);
  const ElfFile::Function function = file_.function_at(candidate);
  const Range range = function.range.intersection(text_.range());
  if (!function.described) return judge_without_function(candidate, range);
  if (candidate - range.begin > 2 * kQuickLook && !approach(decoder_, text_, candidate, kQuickLook).may_start)
    return Verdict::no_instruction;

  // glibc describes its return from a signal as if it began one byte early, in the filler before it.
  const bool begins_early = range.begin % 16 == 15;
  if (!begins_early) list(range);
  if (begins_early || !listing_.range().contains(range))
    return judge_without_function(candidate, text_.range());
  listed_function_ = range;
  return judge_in_listing(candidate);
}

// Go's code has no unwind table, and nor has some assembly. But tables of constants lie in the text too.
Verdict Scan::judge_without_function(uintptr_t candidate, Range gap) noexcept {
  // glibc's clone ends its unwind entry just before its call.
  if (candidate - gap.begin < kQuickLook) gap.begin = 0;
  const Code code = text_.from(gap.begin);
  const Approach way = approach(decoder_, code, candidate, kLongLook);
  if (!way.may_start) return Verdict::no_instruction;
  Verdict verdict = Verdict::unproved;
  if (way.agreed_at != 0) {
    list({way.agreed_at, candidate + kLongLook});
    verdict = judge_in_listing(candidate);
  }
  if (verdict == Verdict::harmless) return verdict;
  // To patch data would be worse than to doubt it, so both signs must agree.
  const bool is_prepared =
      verdict == Verdict::needs_hook && listing_.is_prepared(*listing_.line_at(candidate));
  if (is_prepared == leads_to_a_fault(decoder_, text_, candidate)) return Verdict::unproved;
  return is_prepared ? Verdict::needs_hook : Verdict::no_instruction;
}

Verdict Scan::judge_in_listing(uintptr_t candidate) noexcept {
  Listing::Line* line = listing_.line_at(candidate);
  if (line == nullptr) return Verdict::unproved;
  if (!calls_the_kernel(*line)) return Verdict::no_instruction;
  if (line->flow == Flow::foreign_call || line->address != candidate || !find_far_entries())
    return Verdict::unproved;
  if (!std::exchange(marked_, true)) {
    for (Listing::Line& other : listing_.lines()) {
      const size_t offset = other.address - text_.address;
      other.is_entry = (far_entries_[offset / 8] >> offset % 8 & 1) != 0;
    }
    listing_.mark_targets(file_);
  }
  return listing_.is_harmless(*line) ? Verdict::harmless : Verdict::needs_hook;
}

// The listing goes on into the filler after the range, where a hook may find room.
void Scan::list(Range range) noexcept {
  constexpr size_t kFiller = 16;
  listing_.decode(decoder_, text_,
                  {range.begin, std::min(range.end + kFiller - 1, text_.range().end) / kFiller * kFiller});
  if (!listing_.range().contains(range)) listing_.decode(decoder_, text_, range.intersection(text_.range()));
  listed_function_ = {};
  marked_ = false;
}

// A compiler moves a function's rare paths far away, and they jump back into its middle.
bool Scan::find_far_entries() noexcept {
  if (far_entries_.size() != 0) return true;
  if (!far_entries_.resize(text_.bytes.size() / 8 + 1)) return false;
  ElfFile::Function function;
  for (Instruction branch = Decoder::next_far_branch(text_); branch.address != text_.range().end;
       branch = Decoder::next_far_branch({branch.address + 1, text_.from(branch.address + 1).bytes})) {
    const size_t offset = branch.target - text_.address;
    if (offset >= text_.bytes.size()) continue;
    if (branch.address >= function.range.end) function = file_.function_at(branch.address);
    if (!function.described || !function.range.overlaps({branch.target, branch.target + 1}))
      far_entries_[offset / 8] |= 1U << offset % 8;
  }
  return true;
}

}  // namespace pindown::detail
