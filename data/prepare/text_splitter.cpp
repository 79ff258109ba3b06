#include <algorithm>

#include "base/utf8.h"
#include "data/prepare/splitter.h"

namespace rwkvtrain {
namespace {

// A text of one piece is a document, and is broken as a whole. A longer one is more likely a
// corpus, and loses only its broken lines.
class TextSplitter final : public Splitter {
 public:
  TextSplitter(InputStream& stream, std::string start, const Tokenizer& tokenizer)
      : stream_(stream), tokenizer_(tokenizer), unchecked_(std::move(start)) {}

  bool next(Piece& piece) override {
    bool more = true;
    while (more && unchecked_.size() <= kPieceBytes) more = stream_.read(unchecked_);
    is_long_ = is_long_ || more;
    const size_t end = more ? end_of_lines() : unchecked_.size();
    keep_valid_lines(std::string_view(unchecked_).substr(0, end), piece);
    unchecked_.erase(0, end);

    const size_t cut = more ? tokenizer_.last_cut(valid_) : valid_.size();
    piece.is_plain_text = true;
    piece.text = valid_.substr(0, cut);
    valid_.erase(0, cut);
    has_text_ = has_text_ || cut > 0;
    piece.ends_document = !more && has_text_;
    return more;
  }

 private:
  // In a line longer than a piece, the start of the last character does instead.
  size_t end_of_lines() const {
    if (const size_t last = unchecked_.rfind('\n'); last != std::string::npos) return last + 1;
    size_t end = unchecked_.size() - 1;
    for (int step = 0; step < 3 && (unchecked_[end] & 0xc0) == 0x80; ++step) --end;
    return end;
  }

  void keep_valid_lines(std::string_view text, Piece& piece) {
    while (true) {
      const std::string_view valid = text.substr(0, valid_utf8_length(text));
      line_ += std::count(valid.begin(), valid.end(), '\n');
      if (valid.size() == text.size()) {
        valid_ += valid;
        return;
      }
      piece.broken_records.add(
          formatted(R"({} line {} is not valid UTF-8, at "{}"; convert the file with iconv)",
                    piece.file, line_, printable(text.substr(valid.size()), 12)));
      if (!is_long_) return;
      valid_ += valid.substr(0, valid.rfind('\n') + 1);
      const size_t line_end = text.find('\n', valid.size());
      if (line_end == text.npos) return;
      text.remove_prefix(line_end + 1);
      ++line_;
    }
  }

  InputStream& stream_;
  const Tokenizer& tokenizer_;
  std::string unchecked_;
  std::string valid_;  // checked, but not yet in a piece
  int64_t line_ = 1;
  bool is_long_ = false;
  bool has_text_ = false;
};

}  // namespace

std::unique_ptr<Splitter> split_text(InputStream& stream, std::string start,
                                     const Tokenizer& tokenizer) {
  return std::make_unique<TextSplitter>(stream, std::move(start), tokenizer);
}

}  // namespace rwkvtrain
