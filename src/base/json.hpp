// The type of the reports and the statistics files.
#pragma once

#include <nlohmann/json.hpp>

namespace pindown {

#if NLOHMANN_JSON_VERSION_MINOR >= 9
using Json = nlohmann::ordered_json;
#else  // RHEL 8 has 3.6, which can only sort an object's fields
using Json = nlohmann::json;
#endif

}  // namespace pindown
