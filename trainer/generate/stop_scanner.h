#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rwkvtrain {

// Passes on text that comes in pieces, up to the first stop text. It holds back whatever may turn
// out to be the start of one.
class StopScanner {
 public:
  // No stop text may be empty.
  explicit StopScanner(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  // Returns the bytes that are now known to come before any stop text.
  std::string add(std::string_view bytes);
  // Returns what was held back, once no more text will come.
  std::string finish() { return std::exchange(held_, {}); }

  bool stopped() const { return stopped_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace rwkvtrain
