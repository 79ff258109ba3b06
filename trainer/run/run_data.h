#pragma once

#include <optional>

#include "data/loader.h"
#include "trainer/batch_runner.h"
#include "trainer/config/config.h"

namespace rwkvtrain {

// The data that a config names, opened. Errors are InputError.
class RunData {
 public:
  // `options` need only give the vocabulary's size, and say where the tokens of text go.
  RunData(const Config& config, const CorpusOptions& options);
  RunData(const RunData&) = delete;
  RunData& operator=(const RunData&) = delete;

  const Mixture& train() const { return train_; }
  const std::optional<Corpus>& validation() const { return validation_; }
  const std::optional<ValidationWindows>& windows() const { return windows_; }

  // Reads the first batch and the validation windows, so that a token outside the vocabulary shows
  // before anything is written. Warns if that batch looks like bytes and the model does not.
  void check_tokens(int64_t first_sample, int64_t batch) const;

 private:
  Mixture train_;
  bool expects_words_;  // rather than bytes
  std::optional<Corpus> validation_;
  std::optional<ValidationWindows> windows_;
};

LossSum evaluate_windows(BatchRunner& runner, const ValidationWindows& windows, int64_t batch);

}  // namespace rwkvtrain
