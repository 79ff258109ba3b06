#pragma once

#include <optional>

#include "data/sampling/mixture.h"
#include "data/sampling/validation_windows.h"
#include "trainer/config/config.h"
#include "trainer/step/batch_runner.h"

namespace rwkvtrain {

// The data that a config names, opened. Errors are InputError.
class RunData {
 public:
  // `options` need only say where the tokens of text go, and give the data version of a run that
  // resumes. See Sampling::windows_read.
  RunData(const Config& config, const ModelSpec& spec, const CorpusOptions& options = {},
          int64_t windows_read = 0);
  RunData(const RunData&) = delete;
  RunData& operator=(const RunData&) = delete;

  const Mixture& train() const { return train_; }
  const std::optional<Corpus>& validation() const { return validation_; }
  const std::optional<ValidationWindows>& windows() const { return windows_; }
  std::vector<const Corpus*> corpora() const;  // of training, and then of validation
  bool has_chats() const;
  // Identifies the validation data. It changes whenever validation losses stop being comparable.
  std::optional<Fingerprint> validation_fingerprint() const;

  // Reads the first batch and the validation windows, so that a token outside the vocabulary shows
  // before anything is written.
  void check_tokens(int64_t first_sample, int64_t batch) const;

 private:
  Mixture train_;
  std::optional<Corpus> validation_;
  std::optional<ValidationWindows> windows_;
};

// The files of data.train and of data.validation.
std::vector<Source> sources_of(const Config& config);

LossSum evaluate_windows(BatchRunner& runner, const ValidationWindows& windows, int64_t batch);

}  // namespace rwkvtrain
