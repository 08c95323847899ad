// The functions of the libibverbs that the program has loaded.
//
// None of our libraries links it. An MPI stack may bring its own and load it late. Ours would then be there
// first, under the same name, and the stack's drivers would not work with it.
#pragma once

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <atomic>
#include <type_traits>

namespace pindown::detail {

struct VerbsLibrary {
  static constexpr const char* kFile = "libibverbs.so.1";

  decltype(&ibv_query_device) query_device;
  decltype(&ibv_reg_mr_iova2) reg_mr_iova2;
  decltype(&ibv_reg_dmabuf_mr) reg_dmabuf_mr;
  decltype(&ibv_dereg_mr) dereg_mr;
  decltype(&ibv_dealloc_pd) dealloc_pd;
  decltype(&ibv_is_fork_initialized) is_fork_initialized;
  int (*dontfork_range)(void* base, size_t size);  // declared only in the header for providers

  // Null if the program has not loaded one, or one from before rdma-core 35. It takes the dynamic loader's
  // lock until it has found one.
  static const VerbsLibrary* if_loaded() noexcept {
    static std::atomic<const VerbsLibrary*> known;
    if (const VerbsLibrary* library = known.load(std::memory_order_acquire)) return library;

    void* const handle = dlopen(kFile, RTLD_LAZY | RTLD_NOLOAD);  // never closed, so that it stays
    bool whole = handle != nullptr;
    // The loader's own order comes first, so that a tool can still put its functions in front.
    const auto find = [&](auto& function, const char* name) {
      void* address = whole ? dlsym(RTLD_DEFAULT, name) : nullptr;
      if (whole && address == nullptr) address = dlsym(handle, name);
      function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(address);
      whole = address != nullptr;
    };
    VerbsLibrary found{};
    find(found.query_device, "ibv_query_device");
    find(found.reg_mr_iova2, "ibv_reg_mr_iova2");
    find(found.reg_dmabuf_mr, "ibv_reg_dmabuf_mr");
    find(found.dereg_mr, "ibv_dereg_mr");
    find(found.dealloc_pd, "ibv_dealloc_pd");
    find(found.is_fork_initialized, "ibv_is_fork_initialized");
    find(found.dontfork_range, "ibv_dontfork_range");
    dlerror();  // the program's next dlerror should not find ours
    if (!whole) return nullptr;

    static const VerbsLibrary kept = found;
    known.store(&kept, std::memory_order_release);
    return &kept;
  }
};

}  // namespace pindown::detail
