#include "trainer/generate/stop_scanner.h"

#include <algorithm>

namespace rwkvtrain {

std::string StopScanner::add(std::string_view bytes) {
  std::string text = finish().append(bytes);
  size_t end = std::string::npos;
  for (const std::string& stop : stops_) end = std::min(end, text.find(stop));
  if (end != std::string::npos) {
    stopped_ = true;
    return text.erase(end);
  }
  for (end = 0; end < text.size(); ++end) {
    const auto may_become = [rest = std::string_view(text).substr(end)](const std::string& stop) {
      return stop.starts_with(rest);
    };
    if (std::ranges::any_of(stops_, may_become)) break;
  }
  held_ = text.substr(end);
  return text.erase(end);
}

}  // namespace rwkvtrain
