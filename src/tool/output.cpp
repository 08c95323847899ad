#include "tool/output.hpp"

#include <pwd.h>

#include <iomanip>
#include <iostream>
#include <map>

namespace pindown::tool {

Json new_report(const std::string& command, int version) {
  return {{"format", "pindown-" + command}, {"version", version}};
}

void print_json(const Json& json, int indent) {
  std::cout << json.dump(indent, ' ', true, Json::error_handler_t::replace) << '\n' << std::flush;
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
  std::array<char, 400> text{};
  std::snprintf(text.data(), text.size(), "%.*f", decimals, number);
  return text.data();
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

std::string name_of_user(uid_t user) {
  static std::map<uid_t, std::string> names;
  const auto [found, is_new] = names.try_emplace(user, std::to_string(user));
  if (const passwd* entry = is_new ? getpwuid(user) : nullptr) found->second = entry->pw_name;
  return found->second;
}

std::string counted(uint64_t count, const char* one, const char* many) {
  return std::to_string(count) + ' ' + (count == 1 ? one : many);
}

std::string list_text(const std::vector<std::string>& items, size_t most) {
  std::string text;
  for (size_t i = 0; i < std::min(items.size(), most); ++i) text += (i == 0 ? "" : ", ") + items[i];
  return items.size() > most ? text + ", and " + std::to_string(items.size() - most) + " more" : text;
}

}  // namespace pindown::tool
