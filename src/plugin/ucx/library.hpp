// The UCX that the program has loaded. Several versions share one soname, so we link none.
#pragma once

#include <dlfcn.h>

#include <string>

namespace pindown::ucx {

struct Library {
  // Finds the UCX that has this function. Throws if it is not whole.
  void load(const void* function);

  [[nodiscard]] bool known() const;
  [[nodiscard]] std::string name() const;

  void* handle = nullptr;  // libucp's, which has the others as dependencies
  unsigned major = 0;
  unsigned minor = 0;
};
extern Library library;

#define UCX_FUNCTION(name) reinterpret_cast<decltype(&(name))>(dlsym(pindown::ucx::library.handle, #name))

}  // namespace pindown::ucx
