// The versions of other projects whose private layouts the plugins know.
#pragma once

#include <array>

namespace pindown::plugin {

inline constexpr unsigned kOldestUcx = 13;  // minor versions of UCX 1
inline constexpr unsigned kNewestUcx = 22;
inline bool supports_ucx(unsigned major, unsigned minor) {
  return major == 1 && minor >= kOldestUcx && minor <= kNewestUcx;
}

struct OpenMpi {
  const char* name;
  const char* series;
  const char* opal_library;
  unsigned long registration_size;  // of a build without debugging or CUDA
};
inline constexpr std::array<OpenMpi, 2> kOpenMpis{
    {{"Open MPI 4.1", "4.1", "libopen-pal.so.40", 176}, {"Open MPI 5.0", "5.0", "libopen-pal.so.80", 184}}};

}  // namespace pindown::plugin
