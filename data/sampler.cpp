#include "data/sampler.h"

#include <algorithm>
#include <cmath>

#include "data/shuffle.h"
#include "model/core/tensor.h"

namespace rwkvtrain {
namespace {

class SequentialSampler final : public Sampler {
 public:
  SequentialSampler(const Corpus& corpus, int64_t context, std::string remark = "")
      : Sampler(context), windows_((corpus.tokens() - 1) / context), remark_(std::move(remark)) {
    if (windows_ > 0) return;
    throw InputError(corpus.key(), " has too little data: ", with_commas(corpus.tokens()),
                     " tokens, where a context of ", context, " needs ", context + 1,
                     "; add data or shorten the context");
  }

  TokenRange sample(int64_t number) const override {
    return {number % windows_ * context(), context() + 1};
  }
  int64_t samples_per_epoch() const override { return windows_; }
  std::string describe() const override {
    return concat("sequential order over ", with_commas(windows_),
                  windows_ == 1 ? " window" : " windows", remark_);
  }

 private:
  int64_t windows_;
  std::string remark_;
};

// Row i of each batch reads on through the i-th of equal runs of windows.
class ShareSampler final : public Sampler {
 public:
  ShareSampler(const Corpus& corpus, int64_t context, int64_t shares)
      : Sampler(context), shares_(shares), windows_((corpus.tokens() - 1) / context / shares) {
    if (windows_ > 0) return;
    throw InputError(corpus.key(), " has too little data: ", with_commas(corpus.tokens()),
                     " tokens, where train.carry_state needs ", with_commas(shares * context + 1),
                     " to give each row a window; add data, or lower train.batch or data.context");
  }

  TokenRange sample(int64_t number) const override {
    return {(number % shares_ * windows_ + number / shares_ % windows_) * context(), context() + 1};
  }
  int64_t samples_per_epoch() const override { return shares_ * windows_; }
  bool starts_share(int64_t number) const override { return number / shares_ % windows_ == 0; }
  std::string describe() const override {
    return concat("sequential order, each row carrying its state through its own ",
                  with_commas(windows_), windows_ == 1 ? " window" : " windows");
  }

 private:
  int64_t shares_;
  int64_t windows_;  // in each
};

void require_a_target(const Corpus& corpus) {
  const int64_t documents = corpus.documents();
  for (int64_t index = 0; index < documents; ++index) {
    if (corpus.document(index).count >= 2) return;
  }
  throw InputError(corpus.key(), " has too little data: no document has two tokens",
                   "; add data, or set data.order to sequential");
}

// The last window may be short, so that no document is left out.
class PackedSampler final : public Sampler {
 public:
  PackedSampler(const Corpus& corpus, int64_t context)
      : Sampler(context), tokens_(corpus.tokens()), windows_(ceil_div(tokens_ - 1, context)) {
    require_a_target(corpus);
  }

  TokenRange sample(int64_t number) const override {
    const int64_t start = number % windows_ * context();
    return {start, std::min(context() + 1, tokens_ - start)};
  }
  int64_t samples_per_epoch() const override { return windows_; }
  bool packs_documents() const override { return true; }
  std::string describe() const override {
    return concat("packed into ", with_commas(windows_), windows_ == 1 ? " row" : " rows");
  }

 private:
  int64_t tokens_;
  int64_t windows_;
};

bool is_prime(int64_t number) {
  for (int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return true;
}

// The largest prime of the form 3n + 2, modulo which cubing is a permutation.
std::optional<int64_t> cubic_prime(int64_t at_most) {
  for (int64_t candidate = at_most; candidate >= 2; --candidate) {
    if (candidate % 3 == 2 && is_prime(candidate)) return candidate;
  }
  return std::nullopt;
}

class CubicSampler final : public Sampler {
 public:
  CubicSampler(int64_t context, int64_t prime)
      : Sampler(context),
        prime_(prime),
        factor_(static_cast<int64_t>(static_cast<double>(prime) * ((std::sqrt(5.0) - 1) / 2))) {}

  TokenRange sample(int64_t number) const override {
    const int64_t j = number % prime_ + 1;
    return {times(times(factor_, j), times(j, j)) * context(), context() + 1};
  }
  int64_t samples_per_epoch() const override { return prime_; }
  std::optional<int64_t> prime() const override { return prime_; }
  std::string describe() const override { return concat("cubic order with the prime ", prime_); }

 private:
  int64_t times(int64_t a, int64_t b) const {
    return static_cast<int64_t>(static_cast<__int128>(a) * b % prime_);
  }

  int64_t prime_;
  int64_t factor_;
};

class DocumentSampler final : public Sampler {
 public:
  DocumentSampler(const Corpus& corpus, int64_t context, uint64_t seed)
      : Sampler(context), corpus_(corpus), shuffles_(Random(seed).fork("documents")) {
    require_a_target(corpus);
    const int64_t documents = corpus.documents();
    for (int64_t index = 0; index < documents; ++index) {
      const int64_t tokens = corpus.document(index).count;
      if (tokens > context + 1) ++cut_;
      if (tokens >= 2) {
        ++usable_;
      } else {
        usable_before_skipped_.push_back(usable_);
      }
    }
  }

  TokenRange sample(int64_t number) const override {
    const int64_t rank = shuffled(number % usable_, usable_, shuffles_.fork(number / usable_));
    const auto& skipped = usable_before_skipped_;
    const int64_t gaps = std::upper_bound(skipped.begin(), skipped.end(), rank) - skipped.begin();
    const TokenRange document = corpus_.document(rank + gaps);
    return {document.start, std::min(document.count, context() + 1)};
  }
  int64_t samples_per_epoch() const override { return usable_; }
  std::string describe() const override {
    const int64_t skipped = std::ssize(usable_before_skipped_);
    return concat("documents order: ", with_commas(cut_), " of ", with_commas(usable_),
                  " documents cut at ", context() + 1, " tokens",
                  skipped > 0 ? concat(", ", with_commas(skipped), " more left out for having ",
                                       "fewer than 2 tokens")
                              : "");
  }

 private:
  const Corpus& corpus_;
  Random shuffles_;
  int64_t usable_ = 0;  // documents with something to predict
  int64_t cut_ = 0;
  std::vector<int64_t> usable_before_skipped_;  // an entry for each of the others
};

}  // namespace

const char* name_of(Order order) {
  switch (order) {
    case Order::Cubic:
      return "cubic";
    case Order::Sequential:
      return "sequential";
    case Order::Packed:
      return "packed";
    case Order::Documents:
      break;
  }
  return "documents";
}

std::unique_ptr<Sampler> make_sampler(const Corpus& corpus, const Sampling& sampling) {
  const auto [order, context, seed, shares] = sampling;
  require(context > 0, "the context is not positive");
  require(shares == 0 || order == Order::Sequential, "only the sequential order has shares");
  if (shares > 0) return std::make_unique<ShareSampler>(corpus, context, shares);
  if (order == Order::Packed) return std::make_unique<PackedSampler>(corpus, context);
  if (order == Order::Documents) return std::make_unique<DocumentSampler>(corpus, context, seed);
  if (order == Order::Sequential) return std::make_unique<SequentialSampler>(corpus, context);
  if (const auto prime = cubic_prime(corpus.tokens() / context - 1)) {
    return std::make_unique<CubicSampler>(context, *prime);
  }
  return std::make_unique<SequentialSampler>(corpus, context, ", too few for the cubic order");
}

}  // namespace rwkvtrain
