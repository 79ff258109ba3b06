#include "data/prepare/encode.h"

#include <algorithm>

#include "data/prepare/record.h"

namespace rwkvtrain {
namespace {

void end_run(EncodedPiece& out, bool counted) {
  out.runs.push_back({out.tokens.size(), counted, false});
}

void end_document(const Tokenizer& tokenizer, EncodedPiece& out, bool counted) {
  out.tokens.push_back(tokenizer.end_of_document());
  out.runs.push_back({out.tokens.size(), counted, true});
}

// A reply counts together with what ends it: the next label, or the end of the document.
void encode_chat(const std::vector<Turn>& turns, const Tokenizer& tokenizer, EncodedPiece& out) {
  const std::vector<ChatPart> parts = lay_out_chat(turns);
  for (const ChatPart& part : parts) {
    tokenizer.encode(part.text, out.tokens);
    end_run(out, part.learned);
  }
  end_document(tokenizer, out, parts.back().learned);
}

// Names the place just after `before` in a record, with its column if the line is long.
std::string place_in(const Piece::Record& record, std::string_view before) {
  constexpr size_t kColumnsInSight = 200;
  const size_t last_break = before.rfind('\n');
  const size_t column = last_break == std::string_view::npos ? record.column + before.size()
                                                             : before.size() - last_break - 1;
  return formatted(
      "line {}{}", record.line + std::count(before.begin(), before.end(), '\n'),
      column < kColumnsInSight
          ? ""
          : formatted(" (at its byte {})", with_commas(static_cast<int64_t>(column) + 1)));
}

}  // namespace

EncodedPiece encode_piece(const Piece& piece, const Tokenizer& tokenizer,
                          const PrepareOptions& options) {
  EncodedPiece out;
  out.tokens.reserve(piece.text.size() / 2);
  if (piece.is_plain_text) {
    tokenizer.encode(piece.text, out.tokens);
    end_run(out, true);
    if (piece.ends_document) end_document(tokenizer, out, true);
  }
  const std::function encode_record = [&](const Record& record) {
    if (!record.turns.empty()) return encode_chat(record.turns, tokenizer, out);
    tokenizer.encode(record.text, out.tokens);
    end_document(tokenizer, out, true);
  };
  for (const Piece::Record& record : piece.records) {
    const std::string_view json = std::string_view(piece.text).substr(record.start, record.size);
    const auto reject = [&](size_t offset, const std::string& message) {
      // Finding the place takes as long as the line is.
      const bool named = out.broken_records.names_next();
      out.broken_records.add(formatted(
          "{} {} {}", piece.file, named ? place_in(record, json.substr(0, offset)) : "", message));
    };
    read_records(json, options, out.notes, encode_record, reject);
  }
  return out;
}

}  // namespace rwkvtrain
