// The settings that choose how a stack is served. The plugins and the command read them alike.
#pragma once

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <iomanip>

#include "base/printable.hpp"
#include "plugin/fork_safety.h"

namespace pindown::plugin {

// The variable's value without the spaces around it. It is empty if the variable is unset.
inline std::string trimmed_setting(const char* variable) {
  const char* text = secure_getenv(variable);
  return boost::trim_copy(std::string(text != nullptr ? text : ""), std::locale::classic());
}

[[noreturn]] inline void refuse_setting(const char* variable, const char* advice) {
  detail::fail(EINVAL, variable, " is ", std::quoted(detail::printable(secure_getenv(variable))), "; ",
               advice);
}

// The variable's value, which is the first choice if it is unset or blank. Throws if it is none of them.
inline std::string chosen(const char* variable, std::initializer_list<const char*> choices,
                          const char* advice) {
  std::string value = boost::to_lower_copy(trimmed_setting(variable), std::locale::classic());
  if (value.empty()) return *choices.begin();
  if (std::ranges::count(choices, value) == 0) refuse_setting(variable, advice);
  return value;
}

inline std::string ucx_setting() {
  return chosen("PINDOWN_UCX", {"auto", "plugin", "guard", "off"}, "give auto, plugin, guard or off");
}
inline void check_switch(const char* variable) {
  const std::string value = trimmed_setting(variable);
  if (!value.empty() && !is_yes(value.c_str()) && !is_no(value.c_str()))
    refuse_setting(variable, "give yes or no");
}
inline bool disabled() {
  check_switch("PINDOWN_DISABLE");
  return is_switched_on("PINDOWN_DISABLE");
}
inline std::string libfabric_setting() {
  return chosen("PINDOWN_LIBFABRIC", {"auto", "off"}, "give auto or off");
}

}  // namespace pindown::plugin
