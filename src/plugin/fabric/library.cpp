#include "plugin/fabric/library.hpp"

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <unistd.h>

#include <fstream>

#include "base/error.hpp"

namespace pindown::fabric {

Library::Library(const void* function) : identity_(identity_of(function)) {
  Dl_info object{};
  if (identity_ == nullptr || dladdr(identity_, &object) == 0 ||
      dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) == nullptr)
    detail::fail(ENOENT, "its library cannot be found");
  path_ = object.dli_fname;
  version_ = find<decltype(fi_version)>("fi_version")();
}

std::string Library::name() const {
  return detail::text_of("libfabric ", FI_MAJOR(version_), '.', FI_MINOR(version_));
}

// From 2.2 it is the default wherever it is built in, which only the library's text shows.
bool Library::uses_kdreg2() const {
  const std::string device = "/dev/kdreg2";
  const std::string chosen = chosen_monitor();
  if (!(chosen == "kdreg2" || (chosen.empty() && version_ >= FI_VERSION(2, 2))) ||
      access(device.c_str(), F_OK) != 0)
    return false;
  std::ifstream file(path_, std::ios::binary);
  for (std::string text; std::getline(file, text, '\0');) {
    if (text.ends_with(device)) return true;
  }
  return false;
}

}  // namespace pindown::fabric
