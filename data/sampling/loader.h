#pragma once

#include <cstdint>
#include <future>
#include <memory>

#include "data/sampling/mixture.h"

namespace rwkvtrain {

// Adds a row to the batch. Throws InputError for an id outside the vocabulary.
void append_sample(const Corpus& corpus, const Sampler& sampler, int64_t number, Batch& batch);

// Reads `sequences` consecutive samples, starting at first_sample, one into each row.
Batch read_batch(const Corpus& corpus, const Sampler& sampler, int64_t first_sample,
                 int64_t sequences);

// Reads the next batch on another thread while the caller trains on this one. The data must
// outlive it.
class BatchLoader {
 public:
  BatchLoader(const Mixture& data, int64_t first_sample, int64_t sequences);

  // Returns the next batch. If reading it failed, rethrows that error and does not advance.
  Batch next();
  // The first sample of the batch that next() will return: what a checkpoint stores.
  int64_t next_sample() const { return next_sample_; }

 private:
  void prefetch();

  const Mixture& data_;
  int64_t next_sample_;
  int64_t sequences_;
  std::future<Batch> ahead_;
};

}  // namespace rwkvtrain
