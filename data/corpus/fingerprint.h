#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace rwkvtrain {

class Corpus;

// Up to this many bytes of token files, in all, are read whole at each start.
constexpr int64_t kMaxFullyHashedBytes = int64_t{4} << 30;

// Identifies a corpus, to check that a resumed run and every rank read the same data. It depends on
// no path and no date.
struct Fingerprint {
  int64_t tokens = 0;
  uint64_t hash = 0;  // of each file's index, and of blocks sampled from its tokens and mask
  // A hash of every token. Above kMaxFullyHashedBytes, it covers only text and the files that
  // `prepare` has hashed. Absent in a checkpoint of a run that did not compute it.
  std::optional<uint64_t> contents;

  bool operator==(const Fingerprint&) const = default;
  // Like ==, but compares `contents` only if both fingerprints have it.
  bool matches(const Fingerprint& other) const;
  std::string describe() const;
};

// The size of the corpus's token files, not counting text. Counting stops once it exceeds
// kMaxFullyHashedBytes.
int64_t token_file_bytes(const Corpus& corpus);

// `all_token_file_bytes` includes those of any corpora that this one is mixed with.
Fingerprint fingerprint_of(const Corpus& corpus, int64_t all_token_file_bytes);
Fingerprint fingerprint_of(const Corpus& corpus);

}  // namespace rwkvtrain
