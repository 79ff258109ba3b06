#pragma once

#include "cuda/kernels/common.cuh"

namespace rwkvtrain::cuda {

// Tracks the largest magnitude among a thread's values, to compute a tensor's fp8 scale.
struct Fp8Scale {
  // The number of blocks for a kernel that can choose it: few enough that their atomics cost
  // nothing, and enough to fill any card.
  static constexpr unsigned kMostBlocks = 4096;

  float largest = 0;

  DEVICE void observe(const Vec8& values) {
#pragma unroll
    for (const float value : values.at) largest = fmaxf(largest, fabsf(value));
  }

  // Raises `*scale`, which must have been cleared, to this block's scale. Positive floats compare
  // as their bits do, and a maximum does not depend on the order. Every thread of the block must
  // call it.
  DEVICE void merge_into(float* scale) const {
    const float of_block = reduce_block(largest, [](float a, float b) { return fmaxf(a, b); });
    if (thread_index() != 0) return;
    atomicMax(reinterpret_cast<unsigned*>(scale), __float_as_uint(of_block / kLargestFp8));
  }
};

}  // namespace rwkvtrain::cuda
