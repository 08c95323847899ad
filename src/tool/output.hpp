// How the subcommands print.
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/json.hpp"

namespace pindown::tool {

// A report's first fields, which name its format and that format's version.
Json new_report(const std::string& command);
void print_json(const Json& json, int indent = 2);

// Rows in columns, with control characters made harmless.
using Table = std::vector<std::vector<std::string>>;
void print_table(const Table& rows);
std::string printable(std::string text);

// In one write, so that the lines of a job's ranks do not mix.
template <typename... Parts>
void complain(const Parts&... parts) {
  std::fputs(detail::text_of("pindown: ", parts..., '\n').c_str(), stderr);
}

std::string fixed(double number, int decimals = 0);
std::string bytes_text(double bytes);
std::string percent_text(double part, double whole);

}  // namespace pindown::tool
