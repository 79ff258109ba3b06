#pragma once

#include <vector>

#include "model/ops/common.h"

namespace rwkvtrain {

constexpr float kLargestFp8 = 448;  // in the E4M3 format

// A tensor's fp8 scale is its largest magnitude / kLargestFp8. Several lie in the first column of
// an F32 tensor of so many, which aligns each as cuBLASLt asks. The other columns are zero.
constexpr int kFp8ScaleStride = 4;

// Finds scales that more than one product will need. Tensors are dense, and absent ones get zero.
struct MeasureFp8 {
  std::vector<Tensor> values;
  Tensor scales;
};

}  // namespace rwkvtrain
