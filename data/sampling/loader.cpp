#include "data/sampling/loader.h"

#include <algorithm>

namespace rwkvtrain {

void append_sample(const Corpus& corpus, const Sampler& sampler, int64_t number, Batch& batch) {
  const int64_t row = batch.sequences++;
  const int64_t end = batch.sequences * batch.context;
  batch.inputs.resize(end, 0);
  batch.targets.resize(end, kNoTarget);
  if (sampler.packs_documents()) batch.resets.resize(end, 0);
  if (sampler.starts_share(number)) batch.restarted_rows.push_back(row);

  int64_t position = row * batch.context;
  for (const auto& [targets, first_input] : sampler.sample(number)) {
    require(position + targets.count <= end, "a sample is longer than its row");
    int32_t* ids = &batch.targets[position];
    if (first_input) {
      batch.inputs[position] = *first_input;
    } else {
      corpus.read({targets.start - 1, 1}, &batch.inputs[position]);
    }
    corpus.read(targets, ids);
    std::copy_n(ids, targets.count - 1, batch.inputs.begin() + position + 1);
    corpus.mask_targets(targets, ids);
    if (sampler.packs_documents()) batch.resets[position] = 1;
    position += targets.count;
  }
}

Batch read_batch(const Corpus& corpus, const Sampler& sampler, int64_t first_sample,
                 int64_t sequences) {
  Batch batch{.context = sampler.context()};
  for (int64_t row = 0; row < sequences; ++row) {
    append_sample(corpus, sampler, first_sample + row, batch);
  }
  return batch;
}

BatchLoader::BatchLoader(const Mixture& data, int64_t first_sample, int64_t sequences)
    : data_(data), next_sample_(first_sample), sequences_(sequences) {
  prefetch();
}

void BatchLoader::prefetch() {
  ahead_ = std::async(std::launch::async, &Mixture::read, &data_, next_sample_, sequences_);
}

Batch BatchLoader::next() {
  if (!ahead_.valid()) prefetch();  // the last call threw
  Batch batch = ahead_.get();
  next_sample_ += sequences_;
  prefetch();
  return batch;
}

}  // namespace rwkvtrain
