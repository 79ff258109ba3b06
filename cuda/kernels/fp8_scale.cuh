#pragma once

#include "cuda/kernels/common.cuh"

namespace rwkvtrain::cuda {

// Follows the largest magnitude that a thread has seen.
struct Fp8Scale {
  // For a kernel whose grid is free: few enough that their atomics cost nothing, and enough to fill
  // any card.
  static constexpr unsigned kMostBlocks = 4096;

  float largest = 0;

  DEVICE void see(const Vec8& values) {
#pragma unroll
    for (const float value : values.at) largest = fmaxf(largest, fabsf(value));
  }

  // Raises a scale that began at zero. Positive floats sort as their bits do, and a maximum does
  // not depend on the order. Every thread of the block must call it.
  DEVICE void publish(float* scale) const {
    const float of_block = reduce_block(largest, [](float a, float b) { return fmaxf(a, b); });
    if (thread_index() != 0) return;
    atomicMax(reinterpret_cast<unsigned*>(scale), __float_as_uint(of_block / kLargestFp8));
  }
};

}  // namespace rwkvtrain::cuda
