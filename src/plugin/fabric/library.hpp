// One copy of libfabric that the program has loaded, and what the user or the site has asked of it.
#pragma once

#include <optional>
#include <string>

#include "plugin/preload.h"

namespace pindown::fabric {

class Library {
 public:
  // What identifies the copy that has this function.
  static const void* identity_of(const void* function) noexcept {
    return pindown_function_beside(function, "fi_version");
  }
  // Throws if it is not whole. It then stays loaded.
  explicit Library(const void* function);

  [[nodiscard]] const void* identity() const { return identity_; }
  [[nodiscard]] uint32_t version() const { return version_; }
  [[nodiscard]] std::string name() const;
  template <typename Function>
  [[nodiscard]] Function* find(const char* name) const noexcept {
    return reinterpret_cast<Function*>(pindown_function_beside(identity_, name));
  }

  // These come from FI_MR_CACHE_*, or from libfabric.conf.
  [[nodiscard]] std::optional<size_t> max_count() const { return setting<size_t>("mr_cache_max_count"); }
  [[nodiscard]] std::optional<size_t> max_size() const { return setting<size_t>("mr_cache_max_size"); }
  [[nodiscard]] std::string chosen_monitor() const {
    return setting<const char*>("mr_cache_monitor").value_or("");
  }

  // Whether its cache has that kernel monitor, which misses nothing.
  [[nodiscard]] bool uses_kdreg2() const;

 private:
  template <typename Value>
  [[nodiscard]] std::optional<Value> setting(const char* name) const {
    Value value{};
    return find<int(void*, const char*, void*)>("fi_param_get")(nullptr, name, &value) == 0
               ? std::optional(value)
               : std::nullopt;
  }

  const void* identity_;
  std::string path_;
  uint32_t version_ = 0;
};

}  // namespace pindown::fabric
