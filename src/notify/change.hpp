// What the hooks and the backstop report.
#pragma once

#include "base/range.hpp"

namespace pindown::detail {

enum class Effect : uint8_t {
  discard,             // the pages go, and the mapping stays
  unfinished_discard,  // the same, at a later moment that nobody will report
  unmap,               // the mapping may go too

  // A new mapping has the range, and whatever had it before is gone.
  map_private,   // only this process's own calls can change its pages
  map_reserved,  // the same, but it allows no access yet
  map_other,

  // No page changes.
  allow_access,
  forbid_access,
  none,
};

// Who made a change. A stock stack's hooks miss all after `libc`, and later values stand for files of code.
enum class Origin : uint8_t {
  pindown,  // it may have been no change at all
  libc,     // one of the functions that stacks hook
  unhooked_code,
  ring,
  shared_file,
  other_code,
};

struct Change {
  [[nodiscard]] bool takes_pages() const { return effect < Effect::allow_access; }
  [[nodiscard]] bool takes_mapping() const { return takes_pages() && effect >= Effect::unmap; }
  [[nodiscard]] bool maps() const { return takes_mapping() && effect != Effect::unmap; }

  Range range;
  Effect effect = Effect::unmap;
  Origin origin = Origin::pindown;
};

}  // namespace pindown::detail
