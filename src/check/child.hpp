// Work that must not touch the calling process: starting a monitor or loading UCX patches libc for good.
#pragma once

#include <functional>
#include <string>

namespace pindown::check {

// Runs the question in a forked child, with a time limit. Its exception, or its death, becomes a
// std::runtime_error here.
std::string ask_child(const std::function<std::string()>& question);

}  // namespace pindown::check
