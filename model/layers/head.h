#pragma once

#include "model/layers/linear.h"
#include "model/layers/norms.h"
#include "model/layers/objective.h"

namespace rwkvtrain {

// logits = head(ln_out(x)). All the logits of a pass can outweigh the rest of a step, so it makes
// a chunk of rows at a time, and finishes with each before the next.
class Head {
 public:
  // The head multiplies by `embedding` in an architecture that ties the two.
  Head(const Declaration& model, ParameterId embedding);

  // Feeds the logits to the objective. With d_x present, runs the backward pass too.
  void score(const Pass& pass, const Tensor& x, const Objective& objective,
             const Tensor& d_x) const;

  // The logits of a single row, in the wide type.
  void decode(const Pass& pass, const Tensor& x, const Tensor& logits) const;

 private:
  LayerNorm norm_;
  Linear output_;
};

}  // namespace rwkvtrain
