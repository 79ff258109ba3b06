#include "data/tokens/binidx.h"

#include <algorithm>

#include "base/bytes.h"
#include "data/tokens/loss_mask.h"

namespace rwkvtrain {
namespace {

constexpr int64_t kHeaderBytes = 34;
constexpr int64_t kMaxTokens = int64_t{1} << 48;
constexpr int64_t kEntriesBetweenReleases = 1 << 19;  // so that a large index is never resident

struct Header {
  TokenType type;
  int64_t sequences;
  int64_t boundaries;  // entries of the document index: each document's start, and the end
};

[[noreturn]] void refuse(const MappedFile& file, const std::string& cause) {
  throw InputError("{} {}; copy it again, or tokenize the data again", file.path().string(), cause);
}

Header read_header(const MappedFile& index) {
  if (!kBinidxMagic.starts_with(index.bytes().substr(0, kBinidxMagic.size()))) {
    refuse(index,
           formatted(R"(is not a binidx index: it starts with "{}" in place of the magic MMIDIDX)",
                     printable(index.bytes(), kBinidxMagic.size())));
  }
  if (index.size() < kHeaderBytes) refuse(index, "is cut off inside its header");
  const char* fields = index.bytes().data() + kBinidxMagic.size();
  if (const auto version = load<uint64_t>(fields); version != kBinidxVersion) {
    refuse(index,
           formatted("has binidx version {}, and only {} is known", version, kBinidxVersion));
  }
  // Codes 6 and 7 are floating types, on whose sizes the programs that write binidx disagree.
  const int code = load<uint8_t>(fields + 8);
  if (code < 1 || (code > 5 && code != 8)) {
    refuse(index, formatted("has the dtype code {}, which is not one of the integer types", code));
  }
  const auto sequences = load<uint64_t>(fields + 9);
  const auto boundaries = load<uint64_t>(fields + 17);
  const uint64_t room = index.size() - kHeaderBytes;
  if (sequences > room / 12 || boundaries > (room - sequences * 12) / 8) {
    refuse(index,
           formatted(
               "is cut off or damaged: {} bytes cannot index {} sequences and {} document starts",
               with_commas(index.size()), sequences, boundaries));
  }
  return {static_cast<TokenType>(code), static_cast<int64_t>(sequences),
          static_cast<int64_t>(boundaries)};
}

// Samplers read the .bin as one stream, so each sequence must start where the last one ended.
int64_t count_tokens(const DocumentIndex& index, TokenType type) {
  const char* sizes = index.file.bytes().data() + kHeaderBytes;
  const int64_t width = size_of(type);
  int64_t tokens = 0;
  for (int64_t i = 0; i < index.sequences; ++i) {
    const auto size = load<int32_t>(sizes, i);
    if (size < 0 || tokens > kMaxTokens || load<int64_t>(index.byte_offsets, i) != tokens * width) {
      refuse(index.file, formatted("is damaged: sequence {} has an impossible size or offset", i));
    }
    tokens += size;
    if (i % kEntriesBetweenReleases == 0) index.file.release_pages();
  }
  return tokens;
}

// Writers that never mark a document's end leave an index that does not span the sequences. The
// official trainer reads such files, so here each of their sequences is a document.
void find_documents(DocumentIndex& index, int64_t boundaries) {
  const char* array = index.byte_offsets + index.sequences * sizeof(int64_t);
  int64_t previous = 0;
  for (int64_t i = 0; i < boundaries; ++i) {
    const auto sequence = load<int64_t>(array, i);
    if (sequence < previous || sequence > index.sequences) {
      refuse(index.file, formatted("is damaged: document {} has an impossible start", i));
    }
    previous = sequence;
    if (i % kEntriesBetweenReleases == 0) index.file.release_pages();
  }
  const bool spans = boundaries >= 2 && load<int64_t>(array) == 0 && previous == index.sequences;
  index.first_sequences = spans ? array : nullptr;
  index.documents = spans ? boundaries - 1 : index.sequences;
}

}  // namespace

TokenFile open_binidx(const std::string& prefix) {
  DocumentIndex index{MappedFile(prefix + ".idx")};
  const Header header = read_header(index.file);
  index.sequences = header.sequences;
  index.byte_offsets =
      index.file.bytes().data() + kHeaderBytes + header.sequences * sizeof(int32_t);
  const int64_t tokens = count_tokens(index, header.type);
  find_documents(index, header.boundaries);
  index.file.release_pages();

  const MappedFile file(prefix + ".bin");
  if (const int64_t expected = tokens * size_of(header.type); file.size() != expected) {
    refuse(file, formatted("{}: it has {} bytes, and its index describes {}",
                           file.size() < expected ? "is cut off" : "does not belong to its .idx",
                           with_commas(file.size()), with_commas(expected)));
  }
  TokenFile opened{file.path().string(), file, 0, header.type, tokens, index};
  opened.mask = open_loss_mask(prefix + ".mask", opened);
  if (const std::string path = prefix + kTokenRecordExtension; is_present(path)) {
    opened.record = read_token_record(path);
    if (!opened.record->describes(index.file)) {
      throw InputError(
          "{} was written for other tokens than those in {}; prepare the data again, or remove it "
          "if another program wrote these tokens",
          path, opened.name);
    }
  }
  return opened;
}

}  // namespace rwkvtrain
