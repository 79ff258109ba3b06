#pragma once

#include <functional>
#include <map>
#include <optional>
#include <tuple>

#include "data/batch.h"
#include "model/language_model.h"
#include "trainer/carried_rows.h"

namespace rwkvtrain {

// What only some runs keep on the device.
struct Extras {
  bool resets = false;       // batches are of packed documents
  int64_t carried_rows = 0;  // all of a rank's, if they carry their state between training batches
  bool decoder = false;      // for text; not the runner's, but beside it

  bool operator==(const Extras&) const = default;
};

// How a batch goes through the model.
struct PassShape {
  int64_t micro_batch = 1;  // sequences in one forward
  int64_t context = 1;
  bool recompute = false;
  Extras extras;

  const char* recompute_name() const { return recompute ? "block" : "none"; }  // as in a config

  bool operator==(const PassShape&) const = default;
};

struct LossSum {
  double sum = 0;      // of cross-entropies
  int64_t tokens = 0;  // targets that counted

  double mean() const { return tokens > 0 ? sum / static_cast<double>(tokens) : 0; }

  LossSum& operator+=(const LossSum& other) {
    sum += other.sum;
    tokens += other.tokens;
    return *this;
  }
};

// Feeds batches of any number of sequences to a model, a micro-batch at a time. It takes all its
// device memory when it is made: enough to train, unless the weights have no gradients.
// Of several ranks, each is given the whole batch and runs its share of the rows. The loss that it
// returns has the sum over that share, and the count of the whole batch's targets.
class BatchRunner {
 public:
  BatchRunner(const LanguageModel& model, const WeightStore& weights, const PassShape& shape);

  // From a zero state. A carried one is left as it is.
  LossSum evaluate(const Batch& batch);

  // Leaves the gradient of the batch's mean loss in the weights' gradients.
  // `stage_done` is called in the last micro-batch alone, where a stage's gradients are final.
  LossSum compute_gradients(const Batch& batch, const StageDone& stage_done = {});

  void after_each_pass(std::function<void()> callback) { after_pass_ = std::move(callback); }

  const PassShape& shape() const { return shape_; }
  const std::optional<CarriedRows>& carried() const { return carried_; }
  int64_t activation_bytes() const { return activations_.bytes(); }

 private:
  struct PassKind {
    Purpose purpose = Purpose::Evaluation;
    int64_t sequences = 0;
    bool is_first = false;  // of a training step

    bool operator<(const PassKind& other) const {
      return std::tie(purpose, sequences, is_first) <
             std::tie(other.purpose, other.sequences, other.is_first);
    }
  };

  void run_pass(const WeightStore& weights, Stack& stack, const PassKind& kind,
                const StageDone& stage_done = {}) const;
  void restart_rows(const Batch& batch, int64_t begin, int64_t end) const;
  LossSum run_batch(const Batch& batch, Purpose purpose, const StageDone& stage_done);

  const LanguageModel& model_;
  const WeightStore& weights_;
  PassShape shape_;
  Buffer tokens_;
  Buffer targets_;
  Buffer resets_;
  Buffer losses_;
  Buffer loss_scale_;
  Buffer activations_;
  std::optional<CarriedRows> carried_;
  std::function<void()> after_pass_;
  std::map<PassKind, std::function<void()>> recorded_passes_;
};

}  // namespace rwkvtrain
