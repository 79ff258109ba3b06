#pragma once

#include "cuda/kernels/head_strip.cuh"

namespace rwkvtrain::cuda {

// A GatedNorm as kernel arguments.
template <class T>
struct GatedNormArgs {
  const T *y, *gate;
  const float *weight, *bias;
  bool silu;
  float epsilon;
  int rows, heads, size;

  explicit GatedNormArgs(const GatedNorm& norm)
      : y(norm.y.as<T>()),
        gate(norm.gate.as<T>()),
        weight(norm.weight.value.as<float>()),
        bias(norm.gate_bias.value.as<float>()),
        silu(norm.function == GateFunction::Silu),
        epsilon(static_cast<float>(norm.epsilon)),
        rows(static_cast<int>(norm.y.rows)),
        heads(static_cast<int>(norm.heads())),
        size(static_cast<int>(norm.head_size())) {
    require(norm.y.cols % size == 0 && norm.gate.cols == norm.y.cols,
            "a gated norm's operands have the wrong shape");
  }

  DEVICE int64_t offset(int64_t row, int head) const { return (row * heads + head) * size; }

  DEVICE float scale(float sum_of_squares) const {
    return rsqrtf(sum_of_squares / static_cast<float>(size) + epsilon);
  }

  DEVICE Vec8 gate_of(const Vec8& input) const { return sigmoid(input) * (silu ? input : Vec8(1)); }

  DEVICE Vec8 gate_slope(const Vec8& input) const {
    return silu ? silu_slope(input) : sigmoid(input) * (1 - sigmoid(input));
  }
};

}  // namespace rwkvtrain::cuda
