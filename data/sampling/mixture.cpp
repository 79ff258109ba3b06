#include "data/sampling/mixture.h"

#include <cmath>
#include <numeric>

#include "base/hash.h"
#include "data/sampling/loader.h"

namespace rwkvtrain {
namespace {

// Checkpoints store only a sample's number: changing this would move their runs in the data.
constexpr int kFractionBits = 48;

int64_t to_fixed_point(double fraction) {
  return std::llround(std::ldexp(fraction, kFractionBits));
}

}  // namespace

Interleaving::Interleaving(const std::vector<double>& weights) {
  for (auto weight = weights.begin(); weight != weights.end(); ++weight) {
    require(*weight > 0, "a source's weight is not positive");
    fractions_.push_back(to_fixed_point(*weight / std::accumulate(weight, weights.end(), 0.0)));
  }
}

int64_t Interleaving::taken(size_t source, int64_t offered) const {
  const __int128 exact = static_cast<__int128>(offered) * fractions_[source];
  return static_cast<int64_t>((exact + to_fixed_point(0.5)) >> kFractionBits);
}

// A sample is offered to each source in turn. The last takes all that reach it.
Interleaving::Turn Interleaving::turn(int64_t sample) const {
  for (size_t source = 0;; ++source) {
    const int64_t before = taken(source, sample);
    if (taken(source, sample + 1) > before) return {source, before};
    sample -= before;
  }
}

int64_t Interleaving::dealt(size_t source, int64_t samples) const {
  for (size_t earlier = 0; earlier < source; ++earlier) samples -= taken(earlier, samples);
  return taken(source, samples);
}

Mixture::Mixture(const std::vector<std::string>& entries, const std::vector<double>& weights,
                 const CorpusOptions& options, const Sampling& sampling)
    : interleaving_(weights.empty() ? std::vector{1.0} : weights) {
  if (weights.size() <= 1) {
    add(entries, "", 1, options, sampling);
    return;
  }
  require(weights.size() == entries.size(), "sources and weights differ in number");
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (size_t part = 0; part < entries.size(); ++part) {
    CorpusOptions own = options;
    own.key = formatted("{}[{}]", options.key, part);
    add({entries[part]}, entries[part], weights[part] / total, own, sampling);
  }
}

void Mixture::add(const std::vector<std::string>& entries, std::string name, double share,
                  const CorpusOptions& options, const Sampling& sampling) {
  parts_.push_back({std::move(name), share, Corpus(entries, options), nullptr});
  Sampling own = sampling;
  own.windows_read = interleaving_.dealt(parts_.size() - 1, sampling.windows_read);
  parts_.back().sampler = make_sampler(parts_.back().corpus, own);
}

std::string Mixture::describe(size_t part) const {
  const auto& [name, share, corpus, sampler] = parts_[part];
  return formatted("{}{}; {}",
                   name.empty() ? "" : formatted("{:.1f}% from {}, ", 100 * share, name),
                   corpus.describe(), sampler->describe());
}

double Mixture::epochs(size_t part, int64_t samples) const {
  return parts_[part].sampler->epochs(interleaving_.dealt(part, samples));
}

Fingerprint Mixture::fingerprint() const {
  if (parts_.size() == 1) return fingerprint_of(parts_.front().corpus);
  int64_t bytes = 0;
  for (const Part& part : parts_) bytes += token_file_bytes(part.corpus);
  Hasher hasher;
  Hasher contents;
  int64_t tokens = 0;
  for (const Part& part : parts_) {
    const Fingerprint own = fingerprint_of(part.corpus, bytes);
    tokens += own.tokens;
    hasher.add_number(own.hash);
    hasher.add_number(to_fixed_point(part.share));
    contents.add_number(own.contents.value_or(0));
  }
  return {tokens, hasher.digest(), contents.digest()};
}

Batch Mixture::read(int64_t first_sample, int64_t sequences) const {
  Batch batch{.context = parts_.front().sampler->context()};
  for (int64_t row = 0; row < sequences; ++row) {
    const auto [part, number] = interleaving_.turn(first_sample + row);
    append_sample(parts_[part].corpus, *parts_[part].sampler, number, batch);
  }
  return batch;
}

}  // namespace rwkvtrain
