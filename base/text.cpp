#include "base/text.h"

#include <array>
#include <iomanip>

namespace rwkvtrain {

std::string fixed(double value, int decimals) {
  return concat(std::fixed, std::setprecision(decimals), value);
}

std::string scientific(double value, int decimals) {
  return concat(std::scientific, std::setprecision(decimals), value);
}

std::string with_commas(int64_t value) {
  std::string text = std::to_string(value);
  const int64_t first_digit = value < 0 ? 1 : 0;
  for (auto at = static_cast<int64_t>(text.size()) - 3; at > first_digit; at -= 3) {
    text.insert(at, 1, ',');
  }
  return text;
}

std::string human_bytes(int64_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < units.size(); ++unit) value /= 1024;
  return concat(fixed(value, unit == 0 ? 0 : 2), " ", units[unit]);
}

}  // namespace rwkvtrain
