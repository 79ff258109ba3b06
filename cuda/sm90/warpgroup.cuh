#pragma once

#include "cuda/sm80/tiles.cuh"
#include "cuda/sm90/ptx.cuh"

// Products of whole tiles by a warpgroup: four warps, each of which gets 16 rows of the result. A
// Tile's permutation is the hardware's 128-byte swizzle, provided that it starts at a multiple of
// 1024 bytes.

namespace rwkvtrain::cuda {

constexpr int kWarpgroupThreads = 128;

// What an H100 or H200 allows a block.
constexpr size_t kMaxHopperSharedBytes = 227 * 1024;

// A matrix of 64 x 64 whose groups of eight rows alternate with another's.
struct StridedTile {
  uint16_t* bits;
};

DEVICE int cell_row(const StridedTile&, int i, int j, int down, int across, int row) {
  return (32 * i + 16 * down) * kSize + ((row * kSize + row * 8) ^ (8 * across + 16 * j));
}

// Two matrices, interleaved. A product can take either of them, or 32 rows of both at once.
struct TilePair {
  Tile half[2];

  DEVICE StridedTile member(int which) {
    return {reinterpret_cast<uint16_t*>(this) + which * 8 * kSize};
  }
};

// A matrix in shared memory, or its transpose, as a factor of a product.
template <bool kTransposed>
struct SharedFactor {
  uint32_t start;  // these two in units of 16 bytes
  uint32_t eight_rows;

  // The factor from one of its rows on, a multiple of 32.
  DEVICE SharedFactor from_row(int row) const {
    return {start + row / 8 * (kTransposed ? 1 : eight_rows), eight_rows};
  }

  // Of columns 16 step to 16 step + 15.
  DEVICE uint64_t descriptor(int step) const {
    constexpr uint32_t kSwizzle128 = 1U << 30;
    return uint64_t{kSwizzle128 | eight_rows} << 32 |
           (start + 2 * step * (kTransposed ? eight_rows : 1));
  }
};

DEVICE SharedFactor<false> plain(const Tile& tile) { return {ptx::shared_address(&tile) / 16, 64}; }
DEVICE SharedFactor<false> plain(StridedTile tile) {
  return {ptx::shared_address(tile.bits) / 16, 128};
}

template <class Matrix>
DEVICE SharedFactor<true> transposed(const Matrix& matrix) {
  return {plain(matrix).start, plain(matrix).eight_rows};
}

// A product of 64 x kColumns in fp32. Each eight values of a thread lie as those of a Sums do.
// Products run in the background: start them between `begin_products` and ptx::commit_products, and
// call `finish_products` before reading them.
template <int kColumns>
struct Accumulator {
  static constexpr int kValues = kColumns / 2;

  float at[kValues];

  static DEVICE int row(int value) { return Sums::row(value % 8); }  // among the warp's 16
  static DEVICE int column(int value) { return value / 8 * 16 + Sums::column(value % 8); }

  // this = a b^T
  template <bool kTransposeA, bool kTransposeB>
  DEVICE void set(SharedFactor<kTransposeA> a, SharedFactor<kTransposeB> b) {
    multiply(a, b, false);
  }

  // this += a b^T
  template <bool kTransposeA, bool kTransposeB>
  DEVICE void add(SharedFactor<kTransposeA> a, SharedFactor<kTransposeB> b) {
    multiply(a, b, true);
  }

  template <bool kTransposeB>
  DEVICE void add(const Band& a, SharedFactor<kTransposeB> b) {
#pragma unroll
    for (int step = 0; step < kBlocks; ++step) {
      ptx::warpgroup_multiply<kTransposeB>(at, a.at[step].pairs, b.descriptor(step));
    }
  }

  DEVICE Sums block(int j) const {
    Sums sums;
#pragma unroll
    for (int n = 0; n < 8; ++n) sums.at[n] = at[8 * j + n];
    return sums;
  }

  // Zeroes the values for which keep(value's index) is false.
  template <class Keep>
  DEVICE void mask(Keep keep) {
#pragma unroll
    for (int n = 0; n < kValues; ++n) at[n] = keep(n) ? at[n] : 0;
  }

 private:
  template <bool kTransposeA, bool kTransposeB>
  DEVICE void multiply(SharedFactor<kTransposeA> a, SharedFactor<kTransposeB> b, bool add) {
#pragma unroll
    for (int step = 0; step < kBlocks; ++step) {
      ptx::warpgroup_multiply<kTransposeA, kTransposeB>(at, a.descriptor(step), b.descriptor(step),
                                                        add || step > 0);
    }
  }
};

template <int kColumns>
DEVICE void pin(Accumulator<kColumns>& sums) {
#pragma unroll
  for (float& value : sums.at) ptx::pin(value);
}

DEVICE void pin(Block& block) {
#pragma unroll
  for (uint32_t& pair : block.pairs) ptx::pin(pair);
}

DEVICE void pin(Band& band) {
#pragma unroll
  for (Block& block : band.at) pin(block);
}

// Takes the accumulators and factors that other instructions have written since the last call.
template <class... Registers>
DEVICE void begin_products(Registers&... written) {
  (pin(written), ...);
  ptx::begin_products();
}

// Waits for all committed groups of products but the newest kPending, and takes their results.
template <int kPending = 0, class... Accumulators>
DEVICE void finish_products(Accumulators&... results) {
  ptx::wait_for_products<kPending>();
  (pin(results), ...);
}

// Turns a bit for each of 32 columns into masks for the pairs of bf16 that a lane holds.
class PairMasks {
 public:
  DEVICE explicit PairMasks(uint32_t columns)
      : even_(columns << (7 - lane_index() % 4 * 2)), odd_(columns << (6 - lane_index() % 4 * 2)) {}

  // For the lane's pair among columns 8 group to 8 group + 7.
  DEVICE uint32_t operator[](int group) const {
    return ptx::permute_bytes(even_, odd_, 0xcc88 + 0x1111 * group);
  }

 private:
  uint32_t even_, odd_;  // the lane's bits, as the signs of bytes
};

// Zeroes the columns whose bits are clear in the mask for their row: upper for the lane's first
// row, and lower for its second.
DEVICE Band masked(Band band, uint64_t upper, uint64_t lower) {
#pragma unroll
  for (int j = 0; j < kBlocks; ++j) {
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const PairMasks masks(static_cast<uint32_t>((r % 2 == 0 ? upper : lower) >> j / 2 * 32));
      band.at[j].pairs[r] &= masks[j % 2 * 2 + r / 2];
    }
  }
  return band;
}

DEVICE Band rounded(const Accumulator<kSize>& sums) {
  Band band;
#pragma unroll
  for (int j = 0; j < kBlocks; ++j) band.at[j] = sums.block(j).rounded();
  return band;
}

// Writes rows 16 i to 16 i + 15 of a matrix in shared memory.
DEVICE void share_rows(Tile& tile, int i, const Band& band) {
#pragma unroll
  for (int j = 0; j < kBlocks; ++j) share_block(tile, i, j, band.at[j]);
}

// Writes the same rows of its transpose.
template <class Matrix>
DEVICE void share_columns(Matrix&& matrix, int j, const Band& band) {
#pragma unroll
  for (int i = 0; i < kBlocks; ++i) share_flipped_block(matrix, i, j, band.at[i]);
}

}  // namespace rwkvtrain::cuda
