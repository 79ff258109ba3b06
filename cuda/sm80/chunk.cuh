#pragma once

#include "cuda/sm80/tiles.cuh"

// The recurrence within one chunk of one head, as far as the forward and backward passes share it.
// A block of eight warps takes the chunk. It holds matrices transposed, a warp having 16 channels
// of all 64 tokens, so that substitution along time never leaves the warp.

namespace rwkvtrain::cuda {

constexpr int kChunkThreads = 256;
constexpr int kChunkWarps = kChunkThreads / 32;

// warp_index, in a form that shows the compiler that all lanes have the same one.
DEVICE int uniform_warp_index() { return __shfl_sync(kAllLanes, warp_index(), 0); }

// Where the state restarts within a chunk.
struct Resets {
  uint64_t bits = 0;

  // The first token that `token` can see.
  DEVICE int start_of(int token) const {
    return 63 - __clzll(static_cast<long long>((bits & (~0ULL >> (63 - token))) | 1));
  }

  // In block i along the tokens, keeps those that see the incoming state.
  DEVICE void keep_before_first(Sums& sums, int i) const {
    if (bits == 0) return;
    const int first = __ffsll(static_cast<long long>(bits)) - 1;
    sums.mask([&](int, int column) { return 16 * i + column < first; });
  }

  // Likewise, those that reach the outgoing state.
  DEVICE void keep_from_last(Sums& sums, int i) const {
    if (bits == 0) return;
    const int last = start_of(kSize - 1);
    sums.mask([&](int, int column) { return 16 * i + column >= last; });
  }

  DEVICE void keep_from_last(Band& band) const {
    if (bits == 0) return;
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) {
      Sums sums = widen(band.at[i]);
      keep_from_last(sums, i);
      band.at[i] = sums.rounded();
    }
  }
};

// The recurrence's inputs, all but v scaled by the running decay: R', A', B', K' and V.
struct ChunkInputs {
  Tile r, a, b, k, v;
};

// How the chunk's tokens act on one another: Lb, Lk, Mb and Mk, or their gradients.
struct Interactions {
  Triangle lb, lk, mb, mk;

  // Until they are made, their space can hold two tiles.
  DEVICE Tile& spare(int i) { return reinterpret_cast<Tile*>(this)[i]; }
};

// Each warp makes five blocks of one of:
//   lb = strict(a b^T)   lk = strict(a k^T)   mb = lower(r b^T)   mk = lower(r k^T)
DEVICE void interact(const Tile& a, const Tile& r, const Tile& b, const Tile& k, Resets resets,
                     Interactions& out) {
  const int warp = uniform_warp_index();
  const int which = warp >> 1;
  const bool strict = which < 2;
  const Tile& left = strict ? a : r;
  const Tile& right = which % 2 == 0 ? b : k;
  Triangle& result = (&out.lb)[which];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int i = half == 0 ? warp & 1 : 3 - (warp & 1);
    const Band rows = rows_of(left, i);
#pragma unroll
    for (int j = 0; j < 2 + 2 * half; ++j) {
      if (j > i) break;
      Sums sums;
      add_times_transpose(sums, rows, right, j);
      if (resets.bits != 0) {
        sums.mask([&](int t, int s) { return 16 * j + s >= resets.start_of(16 * i + t); });
      }
      if (j == i) sums.mask([&](int t, int s) { return s + (strict ? 1 : 0) <= t; });
      share_block(result, i, j, sums.rounded());
    }
  }
}

// Which of its warp's diagonal blocks a lane looks after, once `interact` has made them.
DEVICE int own_diagonal_block() {
  return lane_index() < 16 ? warp_index() % 2 : 3 - warp_index() % 2;
}

// Replaces the diagonal of Mk, r . k, with values from before the rounding of R' and K'. After a
// reset it is all of y, and the GroupNorm magnifies its error where it is small.
DEVICE void correct_diagonal(Triangle& mk, const float* exact) {
  if (warp_index() < kChunkWarps - 2) return;
  __syncwarp();
  const int i = own_diagonal_block();
  const int t = lane_index() % 16;
  narrow(reinterpret_cast<Bf16*>(mk.bits + cell_row(mk, i, i, t / 8, t / 8, t % 8)) + t % 8,
         exact[16 * i + t]);
}

// Replaces each diagonal block of Lb with that of (I - Lb)^-1; for the block's first two warps. The
// inverse is by substitution in fp32, a lane to a column: a series in Lb would overflow when keys
// repeat.
DEVICE void invert_diagonal_blocks(Triangle& lb) {
  const int i = own_diagonal_block();
  const int column = lane_index() % 16;
  const auto half_row = [&](int t, int half) {
    return reinterpret_cast<Bf16*>(lb.bits + cell_row(lb, i, i, t / 8, half, t % 8));
  };
  float inverse[16];
#pragma unroll
  for (int t = 0; t < 16; ++t) {
    const Vec8 row[] = {load(half_row(t, 0)), load(half_row(t, 1))};
    float value = t == column ? 1 : 0;
#pragma unroll
    for (int s = 0; s < t; ++s) value += row[s / 8].at[s % 8] * inverse[s];
    inverse[t] = value;
  }
  __syncwarp();
#pragma unroll
  for (int t = 0; t < 16; ++t) narrow(half_row(t, column / 8) + column % 8, inverse[t]);
}

// Makes the four interactions, with Lb's diagonal blocks inverted.
DEVICE void prepare_interactions(const ChunkInputs& in, Resets resets, Interactions& out) {
  interact(in.a, in.r, in.b, in.k, resets, out);
  if (uniform_warp_index() >= 2) return;
  __syncwarp();
  invert_diagonal_blocks(out.lb);
}

// X^T J^T, or X^T J when kBackward, where J = (I - Lb)^-1 and right_side(i) is block i of X^T.
// `inverse` has J's diagonal blocks. Solving block by block lets each block correct the rounding of
// those before it.
template <bool kBackward, class Matrix, class Inverse, class RightSide>
DEVICE Band substitute(const Matrix& lb, const Inverse& inverse, RightSide right_side) {
  Band solved;
  const auto coupling = [](const auto& matrix, int i, int k) {
    return kBackward ? flipped_block_of<Operand>(matrix, k, i) : block_of<Operand>(matrix, i, k);
  };
#pragma unroll
  for (int step = 0; step < kBlocks; ++step) {
    const int i = kBackward ? kBlocks - 1 - step : step;
    Sums sums = right_side(i);
#pragma unroll
    for (int earlier = 0; earlier < step; ++earlier) {
      const int k = kBackward ? kBlocks - 1 - earlier : earlier;
      sums.add(solved.at[k], coupling(lb, i, k));
    }
    Sums result;
    result.add(sums.rounded(), coupling(inverse, i, i));
    solved.at[i] = result.rounded();
  }
  return solved;
}

// For an Lb whose diagonal blocks have been replaced with J's.
template <bool kBackward, class RightSide>
DEVICE Band substitute(const Triangle& lb, RightSide right_side) {
  return substitute<kBackward>(lb, lb, right_side);
}

}  // namespace rwkvtrain::cuda
