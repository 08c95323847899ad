#include "plugin/ucx/library.hpp"

#include <ucp/api/ucp.h>

#include "base/error.hpp"
#include "plugin/supported.hpp"

namespace pindown::ucx {

Library library;

void Library::load(const void* function) {
  Dl_info object{};
  dladdr(function, &object);
  const std::string path = object.dli_fname;
  handle = dlopen((path.substr(0, path.rfind('/') + 1) + "libucp.so.0").c_str(), RTLD_LAZY | RTLD_NODELETE);
  if (handle == nullptr) detail::fail(ENOENT, "there is no libucp.so.0 beside ", path);
  unsigned release = 0;
  auto* get_version = reinterpret_cast<decltype(&ucp_get_version)>(dlsym(RTLD_DEFAULT, "ucp_get_version"));
  (get_version != nullptr ? get_version : UCX_FUNCTION(ucp_get_version))(&major, &minor, &release);
}

bool Library::known() const { return plugin::supports_ucx(major, minor); }

std::string Library::name() const {
  return handle != nullptr ? detail::text_of("UCX ", major, '.', minor) : "UCX";
}

}  // namespace pindown::ucx
