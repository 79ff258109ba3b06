#pragma once

#include "model/layers/linear.h"
#include "model/layers/norms.h"

namespace rwkvtrain {

// What a pass is scored against, and where the results go. Each has a row for each token.
struct Scoring {
  Tensor targets;  // I32; negative where a position does not count
  Tensor losses;   // the wide type
  Tensor scale;    // in training, one wide value: 1 / the targets that count in the whole step
  Tensor logits;   // optional: receives a copy of all the logits
  // The most logits that exist at once, in bytes.
  int64_t chunk_bytes = int64_t{1} << 30;
};

// logits = head(ln_out(x)), and the loss. It takes a chunk of rows at a time and overwrites their
// logits with the gradient, because all the logits can outweigh the rest of a step.
class Head {
 public:
  // GPT-2's head is its embedding.
  Head(const Declaration& model, ParameterId embedding);

  // With d_x present, the backward pass too.
  void score(const Pass& pass, const Tensor& x, const Scoring& scoring, const Tensor& d_x) const;

  // The logits of a single row, in the wide type.
  void decode(const Pass& pass, const Tensor& x, const Tensor& logits) const;

 private:
  LayerNorm norm_;
  Linear output_;
  double l2_wrap_;
};

}  // namespace rwkvtrain
