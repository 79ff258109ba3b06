#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/corpus/corpus_options.h"
#include "data/corpus/shard.h"

namespace rwkvtrain {

// Consecutive tokens that are predicted from one zero state, each from those before it.
struct Passage {
  TokenRange targets;
  // The first input token, if it is not the corpus's token before the first target.
  std::optional<int32_t> first_input;

  // `count` of the targets, after the first `skipped`.
  Passage part(int64_t skipped, int64_t count) const {
    return {{targets.start + skipped, count}, skipped == 0 ? first_input : std::nullopt};
  }
  bool operator==(const Passage&) const = default;
};

// One document of a corpus. It is valid only inside the callback of visit_documents.
struct Document {
  int64_t number;
  // Where the file's documents end with the end-of-document token, that token is read first and
  // every token is a target. Otherwise the first token is only read.
  Passage whole;
  const LossMask* mask;  // null if every token counts
  int64_t first_target_in_mask;
};

// A stretch of a corpus.
struct Extent {
  std::string name;  // for messages
  TokenRange tokens;
  int64_t first_document = 0;
  int64_t documents = 0;
  bool is_plain_text = false;
};

// Token files seen as one stream. Any number of threads may read it. Errors are InputError.
class Corpus {
 public:
  // Each entry is a binidx prefix or either of its files, an llm.c shard, a file of text or of JSON
  // records, a glob of those, "builtin:sample" or "builtin:sample-validation". A leading "~" is
  // expanded. Files that record another tokenizer than options.tokenizer or each other are refused.
  Corpus(const std::vector<std::string>& entries, const CorpusOptions& options);

  const std::string& key() const { return key_; }
  int64_t tokens() const { return token_starts_.back(); }
  std::string describe() const;  // "5,212,880 tokens in 686 documents"
  const std::vector<Shard>& shards() const { return shards_; }

  Extent whole() const;
  // The extent of each file that the entries name.
  const std::vector<Extent>& sources() const { return sources_; }

  int32_t end_of_document() const { return end_of_document_; }
  // Whether every file is known to be in the tokens of one tokenizer.
  bool knows_its_tokenizer() const { return knows_its_tokenizer_; }
  bool has_mask() const { return has_mask_; }

  // Throws for an id outside the vocabulary.
  void read(TokenRange range, int32_t* ids) const;
  // Puts kNoTarget in the place of each of the range's ids that a loss mask leaves out.
  void mask_targets(TokenRange range, int32_t* targets) const;

  bool has_document_index() const { return shard_without_index_.empty(); }
  // Throws if a file has no document index.
  int64_t documents() const;
  // Calls `visit` for each document in the range, skipping those of fewer than two tokens, which
  // have nothing to predict.
  void visit_documents(int64_t first, int64_t count,
                       const std::function<void(const Document&)>& visit) const;
  // A document's whole passage, which is empty if it has fewer than two tokens.
  Passage document(int64_t number) const;
  // Takes the indexes and masks of these documents out of resident memory.
  void release_documents(int64_t first, int64_t count) const;

 private:
  void add(const TokenFile& file, std::span<const Source> sources);

  std::string key_;
  int64_t vocab_size_;
  std::vector<Shard> shards_;
  std::vector<Extent> sources_;
  int32_t end_of_document_ = 0;
  bool knows_its_tokenizer_ = true;
  bool has_mask_ = false;
  std::string shard_without_index_;
  std::vector<bool> ends_documents_;      // whether a shard's documents end with that token
  std::vector<int64_t> token_starts_{0};  // of each shard, and then the total
  std::vector<int64_t> document_starts_{0};
};

}  // namespace rwkvtrain
