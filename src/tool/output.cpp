#include "tool/output.hpp"

#include <iomanip>
#include <iostream>

namespace pindown::tool {

Json new_report(const std::string& command) { return {{"format", "pindown-" + command}, {"version", 1}}; }

void print_json(const Json& json, int indent) {
  std::cout << json.dump(indent, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
}

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, '?');
  return text;
}

void print_table(const Table& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size() + 2);
  }
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      std::cout << std::left << std::setw(i + 1 < row.size() ? static_cast<int>(widths[i]) : 0)
                << printable(row[i]);
    }
    std::cout << '\n';
  }
}

std::string fixed(double number, int decimals) {
  return detail::text_of(std::fixed, std::setprecision(decimals), number);
}

std::string bytes_text(double bytes) {
  if (bytes >= 0x1p63) return "unlimited";
  size_t unit = 0;
  while (bytes >= 1024) {
    bytes /= 1024;
    ++unit;
  }
  return fixed(bytes, bytes == std::floor(bytes) ? 0 : 1) +
         std::array{" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"}.at(unit);
}

std::string percent_text(double part, double whole) {
  return whole > 0 ? fixed(100 * part / whole, 1) + "%" : "-";
}

}  // namespace pindown::tool
