#include "data/token_file.h"

#include "model/core/bytes.h"
#include "model/core/hash.h"

namespace rwkvtrain {
namespace {

template <class T>
void read_as(const TokenFile& source, TokenRange range, int64_t vocab_size, int32_t* ids) {
  const char* array = source.file.bytes().data() + source.header_bytes;
  for (int64_t i = 0; i < range.count; ++i) {
    const auto id = int64_t{load<T>(array, range.start + i)};
    if (id < 0 || id >= vocab_size) {
      throw InputError(source.name, ": the token at position ", with_commas(range.start + i),
                       " has the id ", id, ", outside the model's vocabulary of ", vocab_size,
                       id < 0 ? "; tokenize the data again"
                              : "; raise model.vocab_size to the tokenizer's, or use data that was "
                                "tokenized for this model");
    }
    ids[i] = static_cast<int32_t>(id);
  }
}

void add_blocks(Hasher& hasher, std::string_view bytes, int64_t blocks) {
  constexpr int64_t kBlockBytes = 4096;
  if (std::ssize(bytes) <= blocks * kBlockBytes) return hasher.add(bytes);
  const int64_t last = std::ssize(bytes) - kBlockBytes;
  for (int64_t block = 0; block < blocks; ++block) {
    hasher.add(bytes.substr(last * block / (blocks - 1), kBlockBytes));
  }
}

}  // namespace

void read_in_pieces(const MappedFile& file, std::string_view bytes,
                    const std::function<void(std::string_view)>& take) {
  constexpr size_t kPieceBytes = size_t{1} << 20;
  for (size_t at = 0; at < bytes.size(); at += kPieceBytes) {
    take(bytes.substr(at, kPieceBytes));
    file.release_pages();
  }
}

int64_t size_of(TokenType type) {
  switch (type) {
    case TokenType::U8:
    case TokenType::I8:
      return 1;
    case TokenType::I16:
    case TokenType::U16:
      return 2;
    case TokenType::I32:
    case TokenType::U32:
      return 4;
    case TokenType::I64:
      break;
  }
  return 8;
}

void TokenFile::read(TokenRange range, int64_t vocab_size, int32_t* ids) const {
  switch (type) {
    case TokenType::U8:
      return read_as<uint8_t>(*this, range, vocab_size, ids);
    case TokenType::I8:
      return read_as<int8_t>(*this, range, vocab_size, ids);
    case TokenType::I16:
      return read_as<int16_t>(*this, range, vocab_size, ids);
    case TokenType::U16:
      return read_as<uint16_t>(*this, range, vocab_size, ids);
    case TokenType::I32:
      return read_as<int32_t>(*this, range, vocab_size, ids);
    case TokenType::U32:
      return read_as<uint32_t>(*this, range, vocab_size, ids);
    case TokenType::I64:
      return read_as<int64_t>(*this, range, vocab_size, ids);
  }
}

TokenRange TokenFile::document(int64_t number) const {
  require(index && number >= 0 && number < index->documents, "no such document");
  const auto start_of = [&](int64_t document) {
    const int64_t sequence = index->first_sequences != nullptr
                                 ? load<int64_t>(index->first_sequences, document)
                                 : document;
    if (sequence == index->sequences) return tokens;
    return load<int64_t>(index->byte_offsets, sequence) / size_of(type);
  };
  const int64_t start = start_of(number);
  return {start, start_of(number + 1) - start};
}

void TokenFile::add_fingerprint(Hasher& hasher, int64_t blocks) const {
  hasher.add_number(tokens);
  if (index) {
    hasher.add(index->file.bytes());
    index->file.release_pages();
  }
  add_blocks(hasher, file.bytes().substr(header_bytes), blocks);
  if (mask) add_blocks(hasher, mask->bits, blocks);
}

}  // namespace rwkvtrain
