#pragma once

#include <vector>

#include "model/ops/common.h"

// An update's weights, gradients and moments are all of the backend's wide type, or all compact:
// bf16, rounded stochastically (model/tensor/rounding.h). The noise for a value depends on the
// update's number and on the value's place in the flat layout of the parameters, which `offset`
// gives for a tensor's first value. Every tensor starts at a multiple of 8 values.

namespace rwkvtrain {

struct SumOfSquares {
  Tensor values;  // any floating type
  Tensor sum;     // F64, one value
};

// Copies between dense tensors of any floating types, rounding to nearest.
struct Convert {
  Tensor target;
  Tensor source;
  // Optional, for a bf16 target, which is then rounded stochastically. I32: the number of the
  // update, and of the pass within it. A tensor, so that it can differ between replays.
  Tensor counter;
  int64_t offset = 0;
};

struct AdamWCoefficients {
  double gradient_scale = 1;  // the clipping factor, divided by the loss scale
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
  Tensor first_moment;  // if compact, U8: see encode_first_moment
  Tensor second_moment;
  Tensor narrow_copy;  // optional, unless compact: the new weights again, in the backend's type
  AdamWCoefficients coefficients;
  int64_t number = 0;  // of the update
  int64_t offset = 0;

  bool is_compact() const {
    return weights.dtype == DType::BF16 && gradients.dtype == DType::BF16 &&
           first_moment.dtype == DType::U8 && second_moment.dtype == DType::BF16 && !narrow_copy;
  }
};

// Indices into the `coefficients` of Muon's operations. Those are a tensor, so that they can differ
// between replays of a recorded update.
enum MuonCoefficient {
  kMuonGradientScale,
  kMuonMomentum,
  kMuonLr,
  kMuonDecay,
  kMuonNumber,  // of the update, modulo 2^24 so that fp32 holds it
  kMuonCoefficients
};

struct MuonMatrix {
  Tensor weights;
  Tensor gradients;
  Tensor momentum;
  Tensor narrow_copy;  // optional, as AdamW's
  int64_t offset = 0;
};

// Muon's operations take up to this many matrices, which agree in their shape and in their types.
constexpr int kMostMuonMatrices = 64;

// A Frobenius norm a little below this keeps a direction and its Gram matrix inside fp16's range.
constexpr float kMuonDirectionNorm = 128;

// For each matrix, with g its scaled gradient:
//   momentum = beta momentum + g;  direction = g + beta momentum
// The direction is scaled by the largest power of two that leaves its norm below
// kMuonDirectionNorm.
struct MuonDirection {
  std::vector<MuonMatrix> matrices;
  Tensor directions;  // a row for each matrix
  Tensor coefficients;
};

// Given each direction X and its Gram matrix A = X X^T, scales both so that A has a Frobenius norm
// of 1. That is a tighter bound on X's singular values than X's own norm.
struct MuonRescale {
  Tensor directions;  // a row for each matrix
  Tensor grams;       // likewise
};

// For each matrix: weights -= decay weights + lr magnitude direction
struct MuonUpdate {
  std::vector<MuonMatrix> matrices;
  Tensor directions;
  Tensor coefficients;
  double magnitude = 1;
};

}  // namespace rwkvtrain
