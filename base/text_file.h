#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/files.h"

namespace rwkvtrain {

// If a file's first bytes are those of a known format that is not text, returns the end of an error
// message, such as "is a PDF; extract its text first". Otherwise returns null.
const char* foreign_format(std::string_view start);
// Whether it starts with zero bytes that UTF-16 does not explain.
bool looks_binary(std::string_view start);

// Throws InputError for a file that is plainly not text, such as an archive or damaged tokens.
void check_is_text(const MappedFile& file);

enum class LineEnds { Unix, Kept };

// Drops a text's BOM, and turns CRLF into LF. UTF-16 with a BOM becomes UTF-8; any other bytes pass
// as they are. Throws InputError for broken UTF-16.
class TextDecoder {
 public:
  explicit TextDecoder(std::string name, LineEnds line_ends = LineEnds::Unix)
      : name_(std::move(name)), line_ends_(line_ends) {}

  // The first piece must hold the whole BOM, and an empty one ends the text. The result lasts until
  // the next call.
  std::string_view decode(std::string_view piece);
  void finish() const;

 private:
  enum class Encoding { Unknown, Bytes, Utf16Little, Utf16Big };

  std::string_view decode_utf16(std::string_view piece);
  std::string_view fold_line_ends(std::string_view text, bool is_end);
  [[noreturn]] void refuse(int64_t at) const;

  std::string name_;
  LineEnds line_ends_;
  Encoding encoding_ = Encoding::Unknown;
  std::string undecoded_;  // a character that the piece's end cut
  int64_t decoded_bytes_ = 0;
  int64_t line_ = 1;
  std::string text_;
  bool holds_return_ = false;  // a CR that ended the last piece
  std::string folded_;
};

// Passes a file's decoded text to the callback, in pieces of bounded size.
void read_text(const MappedFile& file, const std::function<void(std::string_view)>& take,
               LineEnds line_ends = LineEnds::Unix);

}  // namespace rwkvtrain
