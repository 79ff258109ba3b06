#pragma once

#include <cstdint>

#include "cuda/kernels/delayed_scale.h"

// Matrix products with their own epilogues, from CUTLASS. They are slow to compile, so the files of
// this folder include none of the headers of the model's operations.

struct CUstream_st;

namespace rwkvtrain::cuda {

// z = a b, where a is [rows, depth] and b is stored [cols, depth]. Both are dense, and the rows of
// every matrix start at multiples of 16 bytes.
struct ProductOperands {
  int rows, cols, depth;
  const void* a;
  const void* b;
  const float* a_scale;  // with these two, a and b are E4M3; without, they have 16 bits
  const float* b_scale;
  void* out;
  int64_t out_stride;
  const unsigned* retry_if;  // makes this a second attempt, which does nothing if that is zero
  int batch = 1;             // the number of products, whose matrices lie end to end
};

// forward:   out = max(z, 0)^2
// backward:  out = z * 2 sqrt(forward_outputs); in bf16, b is then stored [depth, cols]
// All the matrices have the type of a.
struct SquaredRelu {
  ProductOperands product;
  const void* forward_outputs;

  // The rest is for fp8.
  const float* forward_scale;
  DelayedScale* out_scale;  // a first attempt raises its `largest`, for the caller to settle
  void* transposed_out;     // optional
  int64_t transposed_stride;
};

// out = 2^y in bf16, where y = z log2(e) - shifts[row]. A first attempt that finds a y above
// kLargestExponent sets needs_retry, and lifts raises[row] to the largest such y. A second attempt
// adds the raises to the shifts.
struct Exponentials {
  static constexpr int kTileColumns = 128;
  static constexpr float kLargestExponent = 64;

  ProductOperands product;
  const float* shifts;
  float* raises;
  unsigned* needs_retry;
  float*
      summaries;  // [tiles, rows, 2]: for a tile's part of a row, the sum of out and the largest y
};

// out = scale z + addend_scale addend + diagonal I in fp16, where that is known to be symmetric.
// Little more than half of its tiles are computed, and the others are their mirror images.
struct SymmetricProducts {
  static constexpr int kTileSide = 128;

  ProductOperands product;
  bool depth_first;    // a and b are stored [depth, rows]
  const void* addend;  // optional
  float scale, addend_scale, diagonal;
};

void multiply(const SquaredRelu& op, CUstream_st* stream);
void multiply(const Exponentials& op, CUstream_st* stream);
void multiply(const SymmetricProducts& op, CUstream_st* stream);

}  // namespace rwkvtrain::cuda
