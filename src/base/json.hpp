// The type of the reports and the statistics files.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

namespace pindown {

#if NLOHMANN_JSON_VERSION_MINOR >= 9
using Json = nlohmann::ordered_json;
#else  // RHEL 8 has 3.6, which can only sort an object's fields
using Json = nlohmann::json;
#endif

template <typename T>
Json only_if(bool is_known, const T& value) {
  return is_known ? Json(value) : Json();
}
template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace pindown
