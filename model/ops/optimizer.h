#pragma once

#include "model/ops/common.h"

namespace rwkvtrain {

struct SumOfSquares {
  Tensor values;
  Tensor sum;  // F64, one value
};

struct AdamWCoefficients {
  double gradient_scale = 1;  // the clipping factor
  double beta1 = 0;
  double beta2 = 0;
  double step_size = 0;          // lr / (1 - beta1^t)
  double second_correction = 1;  // 1 / sqrt(1 - beta2^t)
  double eps = 0;
  double decay = 0;  // lr * weight_decay
};

// One pass over a flat range of parameters, whose size is a multiple of 8.
struct AdamWUpdate {
  Tensor weights;
  Tensor gradients;
  Tensor first_moment;
  Tensor second_moment;
  Tensor bf16_copy;  // optional: the new weights again, in the backend's type
  AdamWCoefficients coefficients;
};

// Indices into the `coefficients` of Muon's operations. Those are a tensor, so that they can differ
// between replays of a recorded update.
enum MuonCoefficient { kMuonGradientScale, kMuonMomentum, kMuonLr, kMuonDecay, kMuonCoefficients };

// For one matrix, with g its scaled gradient:
//   momentum = beta momentum + g;  direction = g + beta momentum, scaled to a Frobenius norm of 1
struct MuonDirection {
  Tensor gradients;
  Tensor momentum;
  Tensor direction;  // the backend's type
  Tensor coefficients;
};

// weights -= decay weights + lr magnitude direction
struct MuonUpdate {
  Tensor weights;
  Tensor direction;
  Tensor bf16_copy;  // optional, as AdamW's
  Tensor coefficients;
  double magnitude = 1;
};

}  // namespace rwkvtrain
