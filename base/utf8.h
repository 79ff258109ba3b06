#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rwkvtrain {

constexpr std::string_view kUtf8Bom = "\xef\xbb\xbf";

void append_utf8(std::string& text, uint32_t code);

// The length of the longest start of `text` that is whole, valid characters.
size_t valid_utf8_length(std::string_view text);

// Makes whole characters of bytes that come in pieces. What can never be one becomes U+FFFD.
class Utf8Stream {
 public:
  std::string add(std::string_view bytes);
  std::string finish();

 private:
  std::string held_;  // the start of a character
};

}  // namespace rwkvtrain
