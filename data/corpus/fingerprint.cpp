#include "data/corpus/fingerprint.h"

#include <algorithm>

#include "base/hash.h"
#include "data/corpus/corpus.h"

// Checkpoints store these hashes: changing how one is made would stop their runs from resuming.

namespace rwkvtrain {
namespace {

void add_whole(Hasher& hasher, const MappedFile& file, std::string_view bytes) {
  read_in_pieces(file, bytes, [&](std::string_view piece) { hasher.add(piece); });
}

void add_blocks(Hasher& hasher, std::string_view bytes, int64_t blocks) {
  constexpr int64_t kBlockBytes = 4096;
  if (std::ssize(bytes) <= blocks * kBlockBytes) return hasher.add(bytes);
  const int64_t last = std::ssize(bytes) - kBlockBytes;
  for (int64_t block = 0; block < blocks; ++block) {
    hasher.add(bytes.substr(last * block / (blocks - 1), kBlockBytes));
  }
}

void add_sample(Hasher& hasher, const TokenFile& file, int64_t blocks) {
  hasher.add_number(file.tokens);
  if (file.index) add_whole(hasher, file.index->file, file.index->file.bytes());
  add_blocks(hasher, file.file.bytes().substr(file.header_bytes), blocks);
  if (file.mask) add_blocks(hasher, file.mask->bits, blocks);
}

// A shard's own mapping has read-ahead turned off, which would make this many times slower.
void add_all_tokens(Hasher& hasher, const TokenFile& file, bool is_from_text) {
  const auto add = [&](const MappedFile& mapped) {
    const MappedFile ahead = is_from_text ? mapped : MappedFile(mapped.path());
    add_whole(hasher, ahead, ahead.bytes());
  };
  add(file.file);
  if (file.mask) add(file.mask->file);
}

}  // namespace

bool Fingerprint::matches(const Fingerprint& other) const {
  return tokens == other.tokens && hash == other.hash &&
         (!contents || !other.contents || contents == other.contents);
}

std::string Fingerprint::describe() const {
  return formatted("{} tokens with hash {}", with_commas(tokens),
                   to_hex(hash ^ contents.value_or(0)));
}

int64_t token_file_bytes(const Corpus& corpus) {
  int64_t bytes = 0;
  for (const Shard& shard : corpus.shards()) {
    if (shard.is_from_text()) continue;
    const auto file = shard.open();
    bytes += file->tokens * size_of(file->type);
    if (bytes > kMaxFullyHashedBytes) break;
  }
  return bytes;
}

Fingerprint fingerprint_of(const Corpus& corpus, int64_t all_token_file_bytes) {
  const int64_t blocks_per_file = std::max<int64_t>(4, 256 / std::ssize(corpus.shards()));
  Hasher sample;
  Hasher contents;
  for (const Shard& shard : corpus.shards()) {
    const auto file = shard.open();
    add_sample(sample, *file, blocks_per_file);
    if (shard.is_from_text() || all_token_file_bytes <= kMaxFullyHashedBytes) {
      add_all_tokens(contents, *file, shard.is_from_text());
    } else if (file->record) {
      contents.add_number(file->record->digest.contents_hash);
    }
    file->release_pages();
  }
  return {corpus.tokens(), sample.digest(), contents.digest()};
}

Fingerprint fingerprint_of(const Corpus& corpus) {
  return fingerprint_of(corpus, token_file_bytes(corpus));
}

}  // namespace rwkvtrain
