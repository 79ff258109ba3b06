#include "data/prepare/piece_reader.h"

#include <algorithm>

#include "data/prepare/json_detection.h"

namespace rwkvtrain {
namespace {

// Why a file that is taken for text may not be meant as that, or null.
const char* doubt_about(const std::string& path, std::string_view start, bool has_field) {
  const std::string ending = ending_before_compression(path);
  if (ending == ".csv" || ending == ".tsv")
    return "is a table; convert it to JSONL to take a column";
  if (starts_like_json(start) || starts_like_json(start.substr(start.find('\n') + 1))) {
    return "looks like JSON; add --format json to read its records";
  }
  return has_field ? "is not JSON, so --field does not apply to it" : nullptr;
}

}  // namespace

PieceReader::PieceReader(std::vector<InputFile> files, const PrepareOptions& options,
                         const Tokenizer& tokenizer, std::function<void()> check_stop)
    : files_(std::move(files)),
      options_(options),
      tokenizer_(tokenizer),
      check_stop_(std::move(check_stop)) {}

std::vector<Piece> PieceReader::read(size_t bytes) {
  constexpr size_t kLeastPieceCost = 4096;  // bounds the number of tiny files
  std::vector<Piece> pieces;
  for (size_t taken = 0; taken < bytes && file_ < files_.size();) {
    Piece& piece = pieces.emplace_back();
    try {
      read_piece(piece);
    } catch (const InputError&) {
      piece.failure = std::current_exception();
      file_ = files_.size();
    }
    taken += std::max(piece.text.size(), kLeastPieceCost);
  }
  return pieces;
}

int64_t PieceReader::stored_bytes_read() const {
  return earlier_bytes_ + (stream_ ? stream_->stored_bytes_read() : 0);
}

void PieceReader::read_piece(Piece& piece) {
  const InputFile& file = files_[file_];
  piece.file = file.name();
  if (!stream_) open(file, piece);
  if (splitter_ && splitter_->next(piece)) return;
  earlier_bytes_ += file.bytes.value_or(stream_->stored_bytes_read());
  splitter_.reset();
  stream_.reset();
  ++file_;
}

void PieceReader::open(const InputFile& file, Piece& piece) {
  std::string start;
  stream_.emplace(file, check_stop_).read(start);
  const bool asks_for_field = !options_.field.empty() && !file.from_folder;
  const bool json = options_.format == "auto" ? asks_for_field || is_json(file.path, start)
                                              : options_.format == "json";
  if (const char* verdict = stream_->why_not_text()) {
    // Folders hold pictures and the like, but a file that is named as JSON is data.
    if (!file.from_folder || is_json(file.path, "")) throw InputError(file.name(), " ", verdict);
    piece.foreign_files.add(file.name(), " ", verdict);
  } else if (json) {
    splitter_ = split_json(*stream_, std::move(start));
  } else {
    const char* doubt = doubt_about(file.path, start, !options_.field.empty());
    if (doubt != nullptr && options_.format == "auto")
      piece.doubtful_texts.add(file.name(), " ", doubt);
    splitter_ = split_text(*stream_, std::move(start), tokenizer_);
  }
}

}  // namespace rwkvtrain
