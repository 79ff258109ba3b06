#pragma once

#include <string>

#include "base/hash.h"
#include "base/text.h"

namespace rwkvtrain::test {

// The bytes as ids 1 to 256, and six longer tokens.
inline std::string small_vocabulary(const std::string& line_end = "\n") {
  std::string text;
  for (int byte = 0; byte < 256; ++byte) {
    text += formatted("{} b'\\x{}' 1{}", byte + 1, to_hex(byte).substr(14), line_end);
  }
  for (const char* line : {"257 'ab' 2", "258 'abcd' 4", "259 '   ' 3", R"(260 "'\x80\u4e2d" 6)",
                           R"(261 '\n\n' 2)", "263 ' \u00e9' 3"}) {
    text += line + line_end;
  }
  return text;
}

}  // namespace rwkvtrain::test
