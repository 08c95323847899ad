// A library with system calls in awkward places, loaded for as long as this lives.
#pragma once

#include <dlfcn.h>

#include <stdexcept>

namespace pindown::test {

class OddSites {
 public:
  using Discard = long(void* pages, size_t length, int advice, long really);

  explicit OddSites(const char* path = TEST_FOLDER "/libodd_sites.so") : library_(dlopen(path, RTLD_NOW)) {
    if (library_ == nullptr) throw std::runtime_error(dlerror());
  }
  OddSites(const OddSites&) = delete;
  OddSites& operator=(const OddSites&) = delete;
  ~OddSites() { dlclose(library_); }

  // Null if this processor has no such case.
  template <typename Function = Discard>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(library_, name));
  }

 private:
  void* const library_;
};

}  // namespace pindown::test
