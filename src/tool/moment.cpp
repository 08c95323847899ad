#include "tool/moment.hpp"

#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/erase.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <ctime>
#include <iomanip>

#include "base/error.hpp"

namespace pindown::tool {

double parse_moment(const std::string& option, const std::string& text, bool is_an_end) {
  const std::string tidy = boost::to_lower_copy(boost::trim_copy(text));
  for (const char* form :
       {"%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dt%H:%M", "%Y-%m-%dt%H:%M:%S"}) {
    tm parts{};
    const char* rest = strptime(tidy.c_str(), form, &parts);
    if (rest == nullptr || *rest != '\0') continue;
    const int day = parts.tm_mday;
    const bool is_a_whole_day = tidy.find(':') == std::string::npos;
    parts.tm_isdst = -1;
    const time_t moment = mktime(&parts);
    if (parts.tm_mday != day)
      detail::fail(EINVAL, option, " is ", std::quoted(text), ", and there is no such day");
    return static_cast<double>(moment) + (is_a_whole_day && is_an_end ? 86400 : 0);
  }

  // "m" could be minutes or months.
  constexpr auto kUnits = std::to_array<std::pair<std::string_view, double>>({{"seconds", 1},
                                                                              {"secs", 1},
                                                                              {"minutes", 60},
                                                                              {"mins", 60},
                                                                              {"hours", 3600},
                                                                              {"days", 86400},
                                                                              {"weeks", 604800}});
  std::istringstream words(boost::erase_last_copy(tidy, " ago"));
  double count = 0;
  std::string unit;
  if (words >> count >> unit && words.eof() && count >= 0 && unit != "m") {
    for (const auto& [name, seconds] : kUnits) {
      if (name.starts_with(unit)) return static_cast<double>(time(nullptr)) - count * seconds;
    }
  }
  detail::fail(
      EINVAL, option, " is ", std::quoted(text),
      "; give a date such as 2027-01-31 or \"2027-01-31 14:00\", or a span such as 30min, 12h, 7d or 2w");
}

}  // namespace pindown::tool
