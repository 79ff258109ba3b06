#pragma once

#include "model/ops/common.h"

namespace rwkvtrain {

// The cross-entropy of each row. A row with a negative target has no loss and no gradient.
// Given a scale, the logits are overwritten with the gradient of
//   scale * (cross_entropy + l2_wrap / 2 * max_logit^2)
struct CrossEntropy {
  Tensor logits;
  Tensor targets;  // I32
  Tensor losses;   // one a row
  Tensor scale;    // optional, one value; a tensor, so that it can differ between replays
  double l2_wrap = 0;
};

}  // namespace rwkvtrain
