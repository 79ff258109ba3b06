#include "data/corpus/corpus.h"

#include <algorithm>
#include <array>

#include "data/corpus/text_tokens.h"
#include "data/tokens/batch.h"

namespace rwkvtrain {
namespace {

// Judged by the first, the middle and the last document, since reading all would read the file.
bool ends_documents_with(const TokenFile& file, int32_t end_of_document) {
  if (!file.index || file.index->documents == 0) return false;
  if (file.record) return true;  // though --validation may have cut the last one short
  const int64_t last = file.index->documents - 1;
  return std::ranges::all_of(std::array{int64_t{0}, last / 2, last}, [&](int64_t number) {
    const TokenRange document = file.document(number);
    return document.count > 0 && file.id_at(document.end() - 1) == end_of_document;
  });
}

// Calls visit(shard's number, range inside that shard) for each part of a range of tokens or of
// documents, given the first of each shard.
void visit_shards(const std::vector<int64_t>& starts, TokenRange range,
                  const std::function<void(size_t, TokenRange)>& visit) {
  require(range.start >= 0 && range.end() <= starts.back(), "a read past the data's end");
  size_t shard = std::ranges::upper_bound(starts, range.start) - starts.begin() - 1;
  for (; range.count > 0; ++shard) {
    const int64_t count = std::min(range.count, starts[shard + 1] - range.start);
    if (count > 0) visit(shard, {range.start - starts[shard], count});
    range = {range.start + count, range.count - count};
  }
}

}  // namespace

Corpus::Corpus(const std::vector<std::string>& entries, const CorpusOptions& options)
    : key_(options.key), vocab_size_(options.vocab_size) {
  const std::vector<Source> sources = find_sources(entries, options);
  DataTokenizer tokenizer(options, sources);
  end_of_document_ = tokenizer.end_of_document();
  for (auto source = sources.begin(); source != sources.end();) {
    // Neighbouring texts share one token file, in which each is a document.
    const auto next = source->is_text()
                          ? std::find_if_not(source, sources.end(), std::mem_fn(&Source::is_text))
                          : source + 1;
    const std::span<const Source> group(source, next);
    if (source->is_token_file()) {
      shards_.emplace_back(*source);
    } else {
      shards_.emplace_back(tokenize(group, tokenizer, options, std::ssize(shards_)));
    }
    const auto file = shards_.back().open();
    if (file->record) tokenizer.check(*file->record, source->name);
    add(*file, group);
    source = next;
  }
}

void Corpus::add(const TokenFile& file, std::span<const Source> sources) {
  const int64_t first_token = token_starts_.back();
  const int64_t first_document = document_starts_.back();
  const int64_t documents = file.index ? file.index->documents : 0;
  if (sources.front().is_text()) {
    for (int64_t number = 0; number < documents; ++number) {
      const TokenRange tokens = file.document(number);
      sources_.push_back({formatted("{} ({})", key_, sources[number].name),
                          {first_token + tokens.start, tokens.count},
                          first_document + number,
                          1,
                          true});
    }
  } else {
    sources_.push_back({formatted("{} ({})", key_, sources.front().name),
                        {first_token, file.tokens},
                        first_document,
                        documents});
  }
  token_starts_.push_back(first_token + file.tokens);
  document_starts_.push_back(first_document + documents);
  ends_documents_.push_back(ends_documents_with(file, end_of_document_));
  has_mask_ = has_mask_ || file.mask;
  knows_its_tokenizer_ = knows_its_tokenizer_ && (file.record || sources.front().is_text());
  if (!file.index && has_document_index()) shard_without_index_ = file.name;
  file.release_pages();
}

Extent Corpus::whole() const { return {key_, {0, tokens()}, 0, document_starts_.back()}; }

std::string Corpus::describe() const {
  const int64_t count = has_document_index() ? documents() : std::ssize(shards_);
  return formatted("{} tokens in {}{}{}{}", with_commas(tokens()), with_commas(count),
                   has_document_index() ? " document" : " file", count == 1 ? "" : "s",
                   has_mask_ ? ", with a loss mask" : "");
}

void Corpus::read(TokenRange range, int32_t* ids) const {
  visit_shards(token_starts_, range, [&](size_t shard, TokenRange part) {
    shards_[shard].open()->read(part, vocab_size_, ids);
    ids += part.count;
  });
}

void Corpus::mask_targets(TokenRange range, int32_t* targets) const {
  if (!has_mask_) return;
  visit_shards(token_starts_, range, [&](size_t shard, TokenRange part) {
    const auto file = shards_[shard].open();
    for (int64_t token = part.start; token < part.end(); ++token, ++targets) {
      if (file->mask && !file->mask->counts(token)) *targets = kNoTarget;
    }
  });
}

int64_t Corpus::documents() const {
  if (has_document_index()) return document_starts_.back();
  throw InputError(
      "{} is an llm.c shard, which has no document index; set data.order to cubic or sequential, "
      "or use binidx files",
      shard_without_index_);
}

void Corpus::visit_documents(int64_t first, int64_t count,
                             const std::function<void(const Document&)>& visit) const {
  visit_shards(document_starts_, {first, count}, [&](size_t shard, TokenRange numbers) {
    const auto file = shards_[shard].open();
    const int64_t only_read = ends_documents_[shard] ? 0 : 1;
    Document document{.mask = file->mask ? &*file->mask : nullptr};
    if (ends_documents_[shard]) document.whole.first_input = end_of_document_;
    for (int64_t number = numbers.start; number < numbers.end(); ++number) {
      const TokenRange tokens = file->document(number);
      document.number = document_starts_[shard] + number;
      document.whole.targets = {token_starts_[shard] + tokens.start + only_read,
                                tokens.count - only_read};
      document.first_target_in_mask = tokens.start + only_read;
      if (tokens.count >= 2) visit(document);
    }
  });
}

Passage Corpus::document(int64_t number) const {
  Passage passage;
  visit_documents(number, 1, [&](const Document& document) { passage = document.whole; });
  return passage;
}

void Corpus::release_documents(int64_t first, int64_t count) const {
  visit_shards(document_starts_, {first, count},
               [&](size_t shard, TokenRange) { shards_[shard].release_pages(); });
}

}  // namespace rwkvtrain
