#include "base/text.h"

#include <fmt/format.h>

#include <array>

namespace rwkvtrain {

std::string format_arguments(fmt::string_view format, fmt::format_args arguments) {
  return fmt::vformat(format, arguments);
}

std::string with_commas(int64_t value) {
  const auto bits = static_cast<uint64_t>(value);
  return formatted("{}{}", value < 0 ? "-" : "", fmt::group_digits(value < 0 ? -bits : bits));
}

std::string human_bytes(int64_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < units.size(); ++unit) value /= 1024;
  return formatted("{:.{}f} {}", value, unit == 0 ? 0 : 2, units[unit]);
}

}  // namespace rwkvtrain
