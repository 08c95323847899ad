#include "notify/hooks/patcher.hpp"

namespace pindown::detail {
namespace {

bool is_as_in_its_file(const Site& site, Range range) {
  return !range.empty() && std::memcmp(range.pointer(), site.original(range.begin), range.size()) == 0;
}

std::span<const uint8_t> bytes_of(const MachineCode& code) { return {code.data(), code.size()}; }

template <typename Edit>
Edit edit_of(uintptr_t address, const MachineCode& code) {
  Edit edit{address, static_cast<uint8_t>(code.size())};
  std::ranges::copy(code, edit.bytes.begin());
  return edit;
}

}  // namespace

bool Patcher::Edit::is_intact() const noexcept {
  return length == 0 || std::memcmp(reinterpret_cast<const void*>(address), bytes.data(), length) == 0;
}

bool Patcher::Hook::is_intact() const noexcept {
  return first_jump.length != 0 && first_jump.is_intact() && relay.is_intact();
}

// A record that another library has broken stays. That library may put our bytes back, as Open MPI does.
bool Patcher::hook(const Site& site, const CodeSource& source) noexcept {
  const auto is_of_site = [&](const Hook& other) { return other.site.address == site.address; };
  if (std::ranges::any_of(hooks_, [&](const Hook& other) { return is_of_site(other) && other.is_intact(); }))
    return true;
  const bool is_gone = !is_as_in_its_file(site, site.range_of(site.run[0]));
  if (is_gone && std::ranges::any_of(hooks_, is_of_site)) return true;

  Hook hook{site};
  const auto place_by = [&](auto way) {
    // The site itself comes last, since a call that blocks in a stub cannot be unwound.
    for (size_t i = 1; i <= site.run.size(); ++i) {
      const Range place = site.range_of(site.run[i % site.run.size()]);
      if (!place.empty() && is_as_in_its_file(site, {place.begin, site.address + 1}) &&
          (this->*way)(hook, place))
        return true;
    }
    return false;
  };
  const size_t index =
      std::ranges::find(hooks_, 0, [](const Hook& other) { return other.site.address; }) - hooks_.begin();
  if (index == hooks_.size() && !hooks_.push_back({})) return false;
  const bool placed =
      !is_gone && (place_by(&Patcher::place_directly) || place_by(&Patcher::place_through_filler) ||
                   place_by(&Patcher::place_through_neighbour));
  hooks_[index] = hook;
  const auto write = [&](const Edit& edit) {
    return edit.length == 0 || write_code(edit.address, {edit.bytes.data(), edit.length}, source);
  };
  return is_gone || (placed && write(hook.relay) && write(hook.first_jump));
}

bool Patcher::hook_again(Range range, const CodeSource& source) noexcept {
  bool all = true;
  for (size_t left = hooks_.size(); left-- > 0;) {
    const Site site = hooks_[left].site;  // the records may move
    if (site.address != 0 && range.overlaps({site.address - Site::kReach, site.address + Site::kReach}))
      all = hook(site, source) && all;
  }
  return all;
}

bool Patcher::place_directly(Hook& hook, Range place) noexcept {
  if (place.size() < kJumpBytes || (hook.stub = find_room(place.begin)) == 0 || !write_stub(hook, place))
    return false;
  hook.first_jump = edit_of<Edit>(place.begin, jump(place.begin, hook.stub));
  return true;
}

bool Patcher::place_through_filler(Hook& hook, Range place) noexcept {
  for (const Site::Place filler : hook.site.filler) {
    const Range relay = hook.site.range_of(filler);
    const MachineCode first = short_jump(place.begin, relay.begin);
    if (first.empty() || first.size() > place.size() || !is_as_in_its_file(hook.site, relay)) continue;
    if ((hook.stub = find_room(place.begin)) == 0 || !write_stub(hook, place)) return false;
    hook.first_jump = edit_of<Edit>(place.begin, first);
    hook.relay = edit_of<Edit>(relay.begin, jump(relay.begin, hook.stub));
    return true;
  }
  return false;
}

// Seven bytes of a neighbour hold two jumps that overlap: its own, to a copy of it, and from its third byte
// the site's. They share three bytes, which fixes the low half of each one's distance.
bool Patcher::place_through_neighbour(Hook& hook, Range place) noexcept {
  for (const Site::Place neighbour : hook.site.neighbours) {
    const Range moved = hook.site.range_of(neighbour);
    const uintptr_t relay = moved.begin + 2;
    const MachineCode first = short_jump(place.begin, relay);
    if (first.empty() || first.size() > place.size() || !is_as_in_its_file(hook.site, moved)) continue;

    const uintptr_t after_own_jump = moved.begin + kJumpBytes;
    hook.neighbours_stub = map_code_near(moved.begin, after_own_jump + (jump(0, 0)[0] << 8));
    if (hook.neighbours_stub == 0) return false;
    hook.stub =
        map_code_near(moved.begin, relay + kJumpBytes + ((hook.neighbours_stub - after_own_jump) >> 16));
    MachineCode copy(hook.site.original(moved.begin), hook.site.original(moved.begin) + moved.size());
    const MachineCode back = jump(hook.neighbours_stub + moved.size(), moved.end);
    copy.insert(copy.end(), back.begin(), back.end());
    if (hook.stub == 0 || !write_code(hook.neighbours_stub, bytes_of(copy)) || !write_stub(hook, place)) {
      release(hook);
      return false;
    }
    MachineCode both = jump(relay, hook.stub);
    const MachineCode own_jump = jump(moved.begin, hook.neighbours_stub);
    both.insert(both.begin(), own_jump.begin(), own_jump.begin() + 2);
    hook.first_jump = edit_of<Edit>(place.begin, first);
    hook.relay = edit_of<Edit>(moved.begin, both);
    return true;
  }
  return false;
}

bool Patcher::write_stub(Hook& hook, Range place) noexcept {
  const std::span moved(hook.site.original(place.begin), hook.site.address - place.begin);
  return write_code(hook.stub, bytes_of(stub(hook.stub, moved, hook.site.address, table_)));
}

uintptr_t Patcher::find_room(uintptr_t site) noexcept {
  for (const uintptr_t page : stub_pages_) {
    if (std::max(page, site) - std::min(page, site) > kJumpReach - 2 * page_size()) continue;
    for (uintptr_t room = page; room < page + page_size(); room += kStubBytes) {
      if (std::ranges::count(hooks_, room, &Hook::stub) == 0) return room;
    }
  }
  const uintptr_t page = map_code_near(site);
  return page != 0 && stub_pages_.push_back(page) ? page : 0;
}

void Patcher::release(Hook& hook) noexcept {
  for (const uintptr_t stub : {hook.stub, hook.neighbours_stub}) {
    const Range pages = pages_mapped_for(stub);
    if (stub != 0 && hook.neighbours_stub != 0) raw_syscall(SYS_munmap, pages.begin, pages.size());
  }
  hook.stub = hook.neighbours_stub = 0;
}

void Patcher::forget(Range range) noexcept {
  for (Hook& hook : hooks_) {
    if (!range.overlaps({hook.site.address, hook.site.address + 1})) continue;
    release(hook);
    hook = {};
  }
}

void Patcher::forget_what_is_gone() noexcept {
  for (Hook& hook : hooks_) {
    if (!is_readable(hook.site.address & -8)) hook = {};
  }
}

bool Patcher::is_stub(uintptr_t address) const noexcept {
  const Range byte{address, address + 1};
  return std::ranges::count(stub_pages_, pages_of(address, 1).begin) != 0 ||
         std::ranges::any_of(hooks_, [&](const Hook& hook) {
           return hook.neighbours_stub != 0 && (pages_mapped_for(hook.stub).overlaps(byte) ||
                                                pages_mapped_for(hook.neighbours_stub).overlaps(byte));
         });
}

}  // namespace pindown::detail
