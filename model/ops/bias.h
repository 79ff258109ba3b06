#pragma once

#include "model/ops/common.h"

namespace rwkvtrain {

// gelu(x) = x / 2 * (1 + tanh(kGeluScale * (x + kGeluCubic * x^3)))
constexpr double kGeluScale = 0.79788456080286536;  // sqrt(2 / pi)
constexpr double kGeluCubic = 0.044715;

// Adds a bias to each row, in place.
struct BiasForward {
  Tensor values;
  Tensor bias;
  Tensor gelu;  // optional: receives gelu(values)
};

struct BiasBackward {
  Tensor gradient;     // of the values; with `before_gelu`, of the GELU's output on entry
  Tensor d_bias;       // optional
  Tensor before_gelu;  // optional: the values as the forward left them
};

}  // namespace rwkvtrain
