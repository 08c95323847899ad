#include "plugin/ucx/library.hpp"

#include <dlfcn.h>
#include <ucp/api/ucp.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "plugin/supported.hpp"

namespace pindown::ucx {

// A Python wheel gives each library a name of its own, such as libucp-1f2e3d4c.so.0.
Library::Library(const void* function) {
  const auto is_it = [&](const std::filesystem::path& path, int flags) {
    void* handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_NODELETE | flags);
    in_libucp = handle != nullptr ? dlsym(handle, "ucp_cleanup") : nullptr;
    return in_libucp != nullptr && identity_of(in_libucp) == identity_of(function);
  };
  Dl_info object{};
  dladdr(function, &object);
  const std::filesystem::path path = object.dli_fname;
  const auto is_beside = [&](int flags) {
    std::error_code unreadable;
    const std::filesystem::directory_iterator files(path.parent_path(), unreadable);
    return std::any_of(begin(files), end(files), [&](const auto& file) {
      const std::string name = file.path().filename();
      return (name.starts_with("libucp.so.0") || name.starts_with("libucp-")) && is_it(file, flags);
    });
  };
  if (!is_it(path, RTLD_NOLOAD) && !is_it(path.parent_path() / "libucp.so.0", 0) && !is_beside(RTLD_NOLOAD) &&
      !is_beside(0))
    detail::fail(ENOENT, "there is no libucp beside ", path.string());
  unsigned release = 0;
  UCX_FUNCTION(*this, ucp_get_version)(&major, &minor, &release);
}

bool Library::known() const { return plugin::supports_ucx(major, minor); }

std::string Library::name() const { return major != 0 ? detail::text_of("UCX ", major, '.', minor) : "UCX"; }

}  // namespace pindown::ucx
