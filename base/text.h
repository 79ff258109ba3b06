#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace rwkvtrain {

std::string format_arguments(fmt::string_view format, fmt::format_args arguments);

// fmt::format, compiled once in text.cpp. Debian has no static fmt, and its header-only form would
// add seconds to every file.
template <class... Arguments>
std::string formatted(fmt::format_string<const Arguments&...> format,
                      const Arguments&... arguments) {
  return format_arguments(format, fmt::make_format_args(arguments...));
}

std::string with_commas(int64_t value);  // 1,234,567
std::string human_bytes(int64_t bytes);  // 1.50 GiB

}  // namespace rwkvtrain
