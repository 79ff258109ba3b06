#pragma once

#include <vector>

#include "model/ops/common.h"

namespace rwkvtrain {

constexpr float kLargestFp8 = 448;  // in the E4M3 format

// A tensor's fp8 scale is its largest magnitude / kLargestFp8. Scales are stored in the first
// column of an F32 tensor with kFp8ScaleStride columns, which aligns each to the 16 bytes that
// cuBLASLt needs. The other columns are zero.
constexpr int kFp8ScaleStride = 4;

// Computes the fp8 scales of tensors that several products will read. The tensors must be dense,
// and an absent one gets a scale of zero.
struct MeasureFp8 {
  std::vector<Tensor> values;
  Tensor scales;
};

}  // namespace rwkvtrain
