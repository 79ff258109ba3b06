#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "data/corpus/fingerprint.h"
#include "data/sampling/sampler.h"
#include "data/tokens/batch.h"

namespace rwkvtrain {

// Assigns numbered samples to sources by weight, deterministically and without a table: over any
// range of samples, each source's count is within a few of its share.
class Interleaving {
 public:
  struct Turn {
    size_t source;
    int64_t number;  // among that source's own samples
  };

  explicit Interleaving(const std::vector<double>& weights);

  Turn turn(int64_t sample) const;
  // How many of the first `samples` go to a source.
  int64_t dealt(size_t source, int64_t samples) const;

 private:
  int64_t taken(size_t source, int64_t offered) const;

  // Each source's fraction of the samples that earlier sources do not take, in fixed point.
  std::vector<int64_t> fractions_;
};

// The samples of a run: those of one corpus, or of several that take turns. Each is read in its own
// order, and starts its next epoch when it has run out. Errors are InputError.
class Mixture {
 public:
  struct Part {
    std::string name;  // empty if it is the only one
    double share;      // of the samples
    Corpus corpus;
    std::unique_ptr<Sampler> sampler;
  };

  // Each entry is a part, with its weight. Without weights, all the entries are one corpus.
  Mixture(const std::vector<std::string>& entries, const std::vector<double>& weights,
          const CorpusOptions& options, const Sampling& sampling);
  Mixture(const Mixture&) = delete;
  Mixture& operator=(const Mixture&) = delete;

  const std::deque<Part>& parts() const { return parts_; }
  std::string describe(size_t part) const;
  // The epochs made over one part, once the run has read `samples` samples from all parts.
  double epochs(size_t part, int64_t samples) const;
  Fingerprint fingerprint() const;

  // Reads `sequences` consecutive samples, starting at first_sample, one into each row.
  Batch read(int64_t first_sample, int64_t sequences) const;

 private:
  void add(const std::vector<std::string>& entries, std::string name, double share,
           const CorpusOptions& options, const Sampling& sampling);

  Interleaving interleaving_;
  std::deque<Part> parts_;  // which never moves a corpus away from its sampler
};

}  // namespace rwkvtrain
