// One copy of UCX that the program has loaded. Several versions share one soname, so we link none.
#pragma once

#include <string>

#include "plugin/preload.h"

namespace pindown::ucx {

struct Library {
  // What all the libraries of one copy have in common. `function` is any of theirs.
  static const void* identity_of(const void* function) noexcept {
    return pindown_function_beside(function, "ucs_rcache_create");
  }

  Library() = default;
  // Throws if that copy is not whole.
  explicit Library(const void* function);

  [[nodiscard]] bool known() const;
  [[nodiscard]] std::string name() const;
  // Null if it has none of that name.
  template <typename Function>
  [[nodiscard]] Function* find(const char* name) const noexcept {
    return reinterpret_cast<Function*>(pindown_function_beside(in_libucp, name));
  }

  const void* in_libucp = nullptr;  // which has the others as dependencies
  unsigned major = 0;
  unsigned minor = 0;
};

#define UCX_FUNCTION(library, name) (library).find<decltype(name)>(#name)

}  // namespace pindown::ucx
