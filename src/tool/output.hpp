// How the subcommands print.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "base/printable.hpp"

namespace pindown::tool {

using detail::printable;
using detail::warn;

// A report's first fields, which name its format and that format's version.
Json new_report(const std::string& command, int version = 1);
void print_json(const Json& json, int indent = 2);

// Rows in columns, with control characters made harmless.
using Table = std::vector<std::vector<std::string>>;
void print_table(const Table& rows);

std::string fixed(double number, int decimals = 0);
std::string bytes_text(double bytes);
std::string percent_text(double part, double whole);
std::string name_of_user(uid_t user);
// As "1 rank" or "2 ranks".
std::string counted(uint64_t count, const char* one, const char* many);
// As "a, b, and 3 more".
std::string list_text(const std::vector<std::string>& items, size_t most);

}  // namespace pindown::tool
