#pragma once

#include "cuda/sm90/warpgroup.cuh"
#include "cuda/sm90/wkv7_schedule.cuh"

// What the fused kernels share. A block takes one head of one sequence, or a part of it, and walks
// through its chunks.

namespace rwkvtrain::cuda {

// A barrier that warps of different roles reach from different code. Racecheck reports a false
// hazard for a read soon after one, unless the barrier stands twice. That orders no further
// accesses, and so hides no true hazard.
DEVICE void sync_roles(int barrier, int threads) {
  ptx::sync_threads(barrier, threads);
#ifdef RWKVTRAIN_RACECHECK
  ptx::sync_threads(barrier, threads);
#endif
}

using SavedChunk = FusedWkv7Layout::SavedChunk;
using TokenSums = FusedWkv7Layout::TokenSums;

static_assert(kMappedTileBytes == sizeof(Tile));

inline TensorMap map_tiles(const Wkv7& wkv, const Tensor& activation) {
  return map_tiles(activation.data, wkv.sequences.count, wkv.sequences.time, wkv.in.r.cols);
}

// Sets of a chunk's tokens, a bit for each.

DEVICE uint64_t seeing_incoming_state(Resets resets) { return ~resets.bits & (resets.bits - 1); }

DEVICE uint64_t reaching_outgoing_state(Resets resets) {
  return ~uint64_t{0} << resets.start_of(kSize - 1);
}

// Those that act on a token: up to the one before it when `strict`, or else up to itself.
DEVICE uint64_t acting_on(int token, bool strict, Resets resets) {
  const uint64_t end = uint64_t{strict ? 1U : 2U} << token;
  return (end - 1) & ~uint64_t{0} << resets.start_of(token);
}

// Zeroes the sums of tokens that are not in a set. Each column is a token, or with kPaired, a row
// of a TilePair's half.
template <bool kPaired = false, int kColumns>
DEVICE void keep_tokens(Accumulator<kColumns>& sums, uint64_t tokens) {
  const uint64_t own = tokens >> lane_index() % 4 * 2;
  sums.mask([&](int n) { return (own >> (n / (kPaired ? 8 : 4) * 8 + n % 2) & 1) != 0; });
}

// For sums that are a product with the state S, and zero for the given tokens: gives those tokens
// the product with `initial`, the warp's rows of S0 or of its transpose. It goes by halves, to
// spare registers.
template <bool kPaired = false>
DEVICE void read_initial(Accumulator<kSize>& sums, Band initial, SharedFactor<false> factor,
                         uint64_t tokens) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    Accumulator<kSize / 2> restarted{};
    begin_products(initial, restarted);
    restarted.add(initial, factor.from_row(kSize / 2 * half));
    ptx::commit_products();
    finish_products(restarted);
    keep_tokens<kPaired>(restarted, tokens >> (kPaired ? kSize / 4 : kSize / 2) * half);
#pragma unroll
    for (int n = 0; n < restarted.kValues; ++n) {
      sums.at[restarted.kValues * half + n] += restarted.at[n];
    }
  }
}

// A warp's rows of an L matrix when `strict`, or else of an M matrix, from the full product.
DEVICE Band causal_rows(const Accumulator<kSize>& product, int band, bool strict, Resets resets) {
  const int token = 16 * band + ptx::unhoisted(Sums::row(0));
  return masked(rounded(product), acting_on(token, strict, resets),
                acting_on(token + 8, strict, resets));
}

// A warp's 16 rows of a head's state. A null one is zero.
DEVICE void read_state(Accumulator<kSize>& state, const float* source, int band) {
#pragma unroll
  for (int n = 0; n < state.kValues; ++n) {
    state.at[n] =
        source != nullptr ? source[(16 * band + state.row(n)) * kSize + state.column(n)] : 0;
  }
}

DEVICE void write_state(const Accumulator<kSize>& state, float* target, int band) {
#pragma unroll
  for (int n = 0; n < state.kValues; ++n) {
    target[(16 * band + state.row(n)) * kSize + state.column(n)] = state.at[n];
  }
}

// state = state diag(decay)
DEVICE void decay_state(Accumulator<kSize>& state, const float (&decay)[kSize]) {
#pragma unroll
  for (int n = 0; n < state.kValues; n += 2) {
    const float2 factors = *reinterpret_cast<const float2*>(decay + state.column(n));
    state.at[n] *= factors.x;
    state.at[n + 1] *= factors.y;
  }
}

// FusedWkv7Layout::Recall, as it lies in shared memory.
struct InverseBlocks : FusedWkv7Layout::InverseBlocks {};

struct Recall {
  Tile state;
  InverseBlocks inverse;
};
static_assert(sizeof(Recall) == sizeof(FusedWkv7Layout::Recall));

DEVICE int cell_row(const InverseBlocks&, int i, int /*j*/, int down, int across, int row) {
  return i * 256 + (2 * down + across) * 64 + row * 8;
}

}  // namespace rwkvtrain::cuda
