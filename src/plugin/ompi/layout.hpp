// All that we know of Open MPI's internals. One build serves 4.1 and 5.0, whose rcache interfaces differ
// only in one field. We link neither, and use the one that loaded us.
#pragma once

#include <dlfcn.h>

#include "plugin/ompi/opal.hpp"
#include "plugin/supported.hpp"

namespace pindown::ompi {

using Registration = mca_rcache_base_registration_t;

// The address of a function or variable of the loaded libopen-pal.
#define OPAL_SYMBOL(name) reinterpret_cast<decltype(&(name))>(pindown::ompi::opal_symbol(#name))

inline void* if_loaded(const plugin::OpenMpi& mpi) {
  void* library = dlopen(mpi.opal_library, RTLD_LAZY | RTLD_NOLOAD);
  if (library != nullptr) dlclose(library);
  return library;
}

inline void* opal_library() {
  for (const plugin::OpenMpi& mpi : plugin::kOpenMpis) {
    if (void* library = if_loaded(mpi)) return library;
  }
  return nullptr;
}

inline const char* stack_name() {
  for (const plugin::OpenMpi& mpi : plugin::kOpenMpis) {
    if (if_loaded(mpi) != nullptr) return mpi.name;
  }
  return "Open MPI";
}

// In the loader's own order: a program that names a variable has the copy that counts.
inline void* opal_symbol(const char* name) {
  void* global = dlsym(RTLD_DEFAULT, name);
  return global != nullptr ? global : dlsym(opal_library(), name);
}

inline size_t registration_size() {
  static const size_t size = OPAL_SYMBOL(mca_rcache_base_registration_t_class)->cls_sizeof;
  return size;
}

// A debugging build's objects are larger, and a CUDA build of 4.1 has the layout of 5.0.
inline bool layout_is_known() {
  return opal_library() != nullptr && registration_size() >= plugin::kOpenMpis.front().registration_size &&
         registration_size() <= plugin::kOpenMpis.back().registration_size;
}

// The access flags come after a buffer id that only some builds have, and before 64 bytes of padding.
inline int32_t& access_flags_of(Registration& registration) {
  constexpr size_t kFromEnd = 72;
  return *reinterpret_cast<int32_t*>(reinterpret_cast<char*>(&registration) + registration_size() - kFromEnd);
}

inline constexpr uint32_t kAcceleratorMemory = 0x8;  // its name changed

}  // namespace pindown::ompi
