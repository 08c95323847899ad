// How a cache learns all that our own backends can do.
//
// pindown_verbs_backend and pindown_uring_backend fill in only the fields of the first release. Programs copy
// the struct and replace `pin` or `unpin`, and a newer field would then bypass their callback, or make a
// promise on its behalf. So a cache recognises our callbacks instead, which serves older binaries too.
#pragma once

#include <pindown/pindown.h>

namespace pindown::detail {

// Each adds the newer fields that hold for those of its callbacks that are still in the struct.
void complete_if_verbs(pindown_backend& backend) noexcept;
void complete_if_uring(pindown_backend& backend) noexcept;

inline void expand_built_in(pindown_backend& backend) noexcept {
  complete_if_verbs(backend);
  complete_if_uring(backend);
}

}  // namespace pindown::detail
