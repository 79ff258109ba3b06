#pragma once

#include <functional>
#include <span>
#include <vector>

#include "model/parameters/weights.h"
#include "trainer/optim/settings.h"

namespace rwkvtrain {

// Moves each block matrix that this rank owns along its momentum, with all the singular values of
// that brought near 1. The step is scaled to the size of AdamW's, so that one learning rate serves.
class Muon {
 public:
  // `momentum` is laid out as this rank's shard.
  Muon(const Weights& weights, const Tensor& momentum);
  Muon(const Muon&) = delete;
  Muon& operator=(const Muon&) = delete;

  void update(const OptimizerSettings& settings, double lr, double gradient_scale);

  // In the products of one update, over all ranks.
  static double multiply_adds(const ParameterTable& table);

 private:
  // They have one shape.
  void update_together(std::span<const Parameter* const> matrices) const;

  const Weights& weights_;
  Tensor momentum_;
  Buffer coefficients_;
  std::vector<const Parameter*> matrices_;
  Buffer x_, next_x_, gram_, polynomial_;
  std::function<void()> recorded_;
};

}  // namespace rwkvtrain
