#pragma once

#include <optional>
#include <vector>

#include "model/parameters/weights.h"
#include "trainer/optim/muon.h"
#include "trainer/optim/settings.h"

namespace rwkvtrain {

// Clipping and AdamW with the official groups, on the tensors that this rank owns. With Muon, that
// takes over the blocks' matrices, and keeps its momentum where their first moment would be.
class Optimizer {
 public:
  explicit Optimizer(const Weights& weights, OptimizerKind kind = OptimizerKind::AdamW);

  // Of this rank's gradients; all ranks' together give the norm. Waits for the device.
  double sum_of_squares();
  // The norm, where one rank has them all.
  double gradient_norm();

  // Does not wait for the device.
  void update(const OptimizerSettings& settings, double lr, double gradient_norm);

  // What a checkpoint keeps: buffers laid out as this rank's shard, and the number of
  // updates, which sets the bias correction.
  std::vector<NamedTensor> state() const;
  int64_t updates() const { return updates_; }
  void set_updates(int64_t updates) { updates_ = updates; }

 private:
  const Weights& weights_;
  Buffer first_moment_;
  Buffer second_moment_;
  std::vector<Tensor> own_gradients_;
  Buffer sums_of_squares_;  // one for each of those
  std::vector<Segment> adamw_segments_;
  std::optional<Muon> muon_;
  int64_t updates_ = 0;
};

}  // namespace rwkvtrain
