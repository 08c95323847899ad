#include "notify/scan/listing.hpp"

#include "notify/scan/observed_calls.hpp"

namespace pindown::detail {

using Flow = Instruction::Flow;

void Listing::decode(Decoder& decoder, Code text, Range range) noexcept {
  lines_.clear();
  for (range_ = {range.begin, range.begin}; range_.end < range.end;) {
    const Line line{decoder.decode(text.from(range_.end))};
    if (!line.is_valid()) return;
    if (!lines_.push_back(line)) {
      lines_.clear();
      range_ = {};
      return;
    }
    range_.end = line.end();
  }
}

Listing::Line* Listing::line_at(uintptr_t address) const noexcept {
  if (address < range_.begin || address >= range_.end) return nullptr;
  return std::ranges::upper_bound(lines_, address, {}, &Line::address) - 1;
}

void Listing::mark_targets(const ElfFile& file) noexcept {
  const bool has_a_table = std::ranges::count(lines_, Flow::computed_jump, &Line::flow) != 0;
  lines_[0].is_entry = true;
  for (Line& line : lines_) {
    // A branch into an instruction skips a prefix, as old code does for a lock.
    if (Line* target = line.target != 0 ? line_at(line.target) : nullptr)
      (target->address == line.target ? target->is_target : target->is_entry) = true;
    if (line.table == 0) continue;
    if (Line* label = line_at(line.table)) label->is_entry = true;
    if (has_a_table) mark_table(file.segment_at(line.table), line.table);
  }
  // Code with no way in that we know is an exception's landing pad, or a function of its own.
  for (Line* line = lines_.begin() + 1; line != lines_.end(); ++line) {
    if ((line[-1].goes_on() && !line[-1].is_dead) || line->is_target || line->is_entry) continue;
    (line->is_filler ? line->is_dead : line->is_entry) = true;
  }
  // Where instructions are all of one size, tables have many forms. Any block may then be a table's.
  if (!has_a_table || Decoder::kShortest != Decoder::kLongest) return;
  for (size_t i = 1; i < lines_.size(); ++i)
    lines_[i].is_entry = lines_[i].is_entry || lines_[i].is_target || lines_[i - 1].flow != Flow::onward;
}

// A table has addresses, or offsets from its own start. Its length is not written, and a case may lie in the
// function's cold part. So it is read until a few entries in a row lead nowhere.
void Listing::mark_table(Code segment, uintptr_t table) noexcept {
  constexpr int kMostMisses = 64;
  for (const size_t width : {4, 8}) {
    int misses = 0;
    for (uintptr_t at = table; misses < kMostMisses && at < segment.range().end; at += width) {
      const uintptr_t address = width == 4 ? table + segment.read<int32_t>(at) : segment.read<uint64_t>(at);
      Line* target = line_at(address);
      const bool fits = target != nullptr && target->address == address;
      misses = fits ? 0 : misses + 1;
      if (fits) target->is_entry = true;
    }
  }
}

bool Listing::is_harmless(Line& call) noexcept {
  for (Line& line : lines_) line.traced = 0;
  return holds_harmless_number(call, Decoder::kNumberRegister, 0);
}

// Follows the register back from just before the line, along every way there.
bool Listing::holds_harmless_number(Line& line, int holder, int depth) noexcept {
  constexpr int kDeepest = 100;  // the hook's stack is small
  const auto after = [&](Line& earlier, int further) {
    if ((earlier.written & 1U << holder) == 0) return holds_harmless_number(earlier, holder, further);
    if (earlier.source == Instruction::kConstant) return !is_observed(earlier.constant);
    return earlier.source >= 0 && holds_harmless_number(earlier, earlier.source, further);
  };
  if (depth == kDeepest) return false;
  for (Line* at = &line;; --at) {
    if ((at->traced & 1U << holder) != 0) return true;
    at->traced |= 1U << holder;
    if (at->is_entry) return false;
    for (Line& branch : at->is_target ? lines() : std::span<Line>()) {
      if (branch.target == at->address && !after(branch, depth + 1)) return false;
    }
    Line& previous = at[-1];
    if (!previous.goes_on() || previous.is_dead) return true;
    if ((previous.written & 1U << holder) != 0) return after(previous, depth + 1);
  }
}

bool Listing::is_prepared(const Line& call) const noexcept {
  constexpr ptrdiff_t kNear = 3;
  return std::any_of(&call - std::min(kNear, &call - lines_.begin()), &call, [](const Line& line) {
    return (line.is_move || line.source == Instruction::kConstant) &&
           (line.written & Decoder::kCallRegisters) != 0;
  });
}

Site Listing::site_of(const Line& call, Code text) const noexcept {
  Site site{call.address};
  const Range near{call.address - std::min(call.address, Site::kReach), call.address + Site::kReach};
  const Code around = text.part(near);
  std::ranges::copy(around.bytes, &site.bytes[around.address - call.address + Site::kReach]);
  const auto add = [&](auto& places, Range range) {
    const auto unused = std::ranges::find(places, 0, &Site::Place::length);
    if (unused != places.end() && near.contains(range))
      *unused = {static_cast<int16_t>(range.begin - call.address), static_cast<uint8_t>(range.size())};
  };

  const Line* line = &call;
  add(site.run, {line->address, line->end()});
  while (!line->is_target && !line->is_entry && (--line)->is_movable &&
         call.address - line->address <= Site::kLongestRun)
    add(site.run, {line->address, line->end()});

  constexpr size_t kJump = 5, kTwoJumps = 7;
  constexpr uintptr_t kShortReach = 120;
  Range filler;
  for (const Line& other : lines_) {
    const bool close = other.address + kShortReach - call.address < 2 * kShortReach;
    filler =
        other.is_dead && close && filler.size() < kJump ? filler.hull({other.address, other.end()}) : Range();
    if (filler.size() >= kJump) add(site.filler, {filler.begin, filler.begin + kJump});
    if (close && other.is_movable && !other.is_filler && other.length >= kTwoJumps)
      add(site.neighbours, {other.address, other.end()});
  }
  return site;
}

}  // namespace pindown::detail
