#pragma once

#include <cstdint>
#include <sstream>
#include <string>

namespace rwkvtrain {

// The parts written one after another, as a stream would print them.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

std::string fixed(double value, int decimals);       // 3.142
std::string scientific(double value, int decimals);  // 3.1e-04
std::string with_commas(int64_t value);              // 1,234,567
std::string human_bytes(int64_t bytes);              // 1.50 GiB

}  // namespace rwkvtrain
