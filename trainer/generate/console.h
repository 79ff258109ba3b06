#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/text_file.h"

// Standard input and output for text that streams. Both give up when a stop is requested.

namespace rwkvtrain {

class LineInput {
 public:
  // Nothing at the input's end. Throws InputError.
  std::optional<std::string> next();

 private:
  void read_more();

  TextDecoder decoder_{"standard input"};
  std::string unread_;
  bool ended_ = false;
};

class TextOutput {
 public:
  // False once nobody reads any more. Throws RunError for any other failure.
  bool write(std::string_view text);

  bool closed() const { return closed_; }
  bool inside_line() const { return inside_line_; }

 private:
  bool closed_ = false;
  bool inside_line_ = false;
};

}  // namespace rwkvtrain
