#pragma once

#include "cuda/kernels/attention.cuh"
#include "cuda/sm80/attention.h"
#include "cuda/sm80/tiles.cuh"

// Each warp keeps its own rows of one head in registers, while the block streams the rows that they
// are multiplied with through shared memory, a tile at a time. No score reaches memory.

namespace rwkvtrain::cuda::tiled {

using Args = AttentionArgs<Bf16>;

constexpr int kWarps = 4;
constexpr int kThreads = 32 * kWarps;
constexpr int kBlocksOnMultiprocessor = 2;  // which leaves a thread 255 registers

// Of a 16 x 16 block, a lane has values in two rows: an upper and a lower one.
DEVICE int half_of(int value) { return value / 2 % 2; }

template <int kHeadSize>
struct Shape {
  static constexpr int kAcross = kHeadSize / 16;  // blocks in a row of a head
  // How many blocks of 16 rows a warp owns. With two, each operand from shared memory is used
  // twice; otherwise shared memory's bandwidth would limit the tensor cores.
  static constexpr int kDown = 128 / kHeadSize;
  static constexpr int kWarpRows = 16 * kDown;
  static constexpr int kBlockRows = kWarps * kWarpRows;

  static dim3 blocks(int rows, int heads) {
    return checked_grid(ceil_div(rows, kBlockRows) * heads);
  }
};

// The rows and the head that a block owns. Heads are neighbours in the grid, so that the blocks
// which run together share one stretch of rows in the cache. `longest_last` says where the blocks
// with the most work lie; they start first.
template <int kHeadSize>
struct Place {
  using S = Shape<kHeadSize>;
  int head, block_first, warp_first;

  DEVICE Place(int heads, bool longest_last) {
    const auto index = static_cast<int>(longest_last ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    head = index % heads;
    block_first = index / heads * S::kBlockRows;
    warp_first = block_first + warp_index() * S::kWarpRows;
  }

  DEVICE int block_last() const { return block_first + S::kBlockRows - 1; }
  DEVICE int warp_last() const { return warp_first + S::kWarpRows - 1; }
  DEVICE int row(int down, int half) const { return warp_first + 16 * down + Sums::row(2 * half); }
};

// Calls body(down, half) for each of a lane's rows: `down` is its block, and `half` says whether it
// is the upper or the lower row.
template <int kDown, class Body>
DEVICE void for_each_row(Body body) {
#pragma unroll
  for (int down = 0; down < kDown; ++down) {
#pragma unroll
    for (int half = 0; half < 2; ++half) body(down, half);
  }
}

// 64 rows of a head, in shared memory.
template <int kHeadSize>
struct Streamed {
  Tile tiles[kHeadSize / kSize];

  // Rows from `count` on become zeros.
  DEVICE void start_loading(const Bf16* source, int stride, int count) {
    constexpr int kRowsAtOnce = kThreads / 8;
    const int group = thread_index() % 8;
    const int first = thread_index() / 8;
    const Bf16* row = source + static_cast<unsigned>(first * stride + 8 * group);
#pragma unroll
    for (int step = 0; step < kSize; step += kRowsAtOnce, row += kRowsAtOnce * stride) {
      const bool real = first < count - step;
#pragma unroll
      for (int t = 0; t < kHeadSize / kSize; ++t) {
        ptx::copy_async(row_piece(tiles[t], first, group) + step * kSize, row + t * kSize, real);
      }
    }
  }

  DEVICE Operand block(int i, int j) const {
    return block_of<Operand>(tiles[j / kBlocks], i, j % kBlocks);
  }
  DEVICE Operand flipped_block(int i, int j) const {
    return flipped_block_of<Operand>(tiles[j / kBlocks], i, j % kBlocks);
  }
};

// A warp's own rows of a head, as the left factor of products.
template <int kHeadSize>
struct OwnRows {
  using S = Shape<kHeadSize>;
  Block at[S::kDown][S::kAcross];

  // row_at(row) is where that row of the head starts.
  template <class RowAt>
  DEVICE OwnRows(const Place<kHeadSize>& place, RowAt row_at) {
    for_each_row<S::kDown>([&](int down, int half) {
      const auto* pairs = reinterpret_cast<const uint32_t*>(row_at(place.row(down, half)));
#pragma unroll
      for (int cell = 0; cell < 2 * S::kAcross; ++cell) {
        at[down][cell / 2].pairs[cell % 2 * 2 + half] = pairs[4 * cell + lane_index() % 4];
      }
    });
  }

  // products += these rows times the transpose of rows 16 i to 16 i + 15 of `other`
  DEVICE void add_products(Sums (&products)[S::kDown], const Streamed<kHeadSize>& other,
                           int i) const {
#pragma unroll
    for (int j = 0; j < S::kAcross; ++j) {
      const Operand operand = other.block(i, j);
#pragma unroll
      for (int down = 0; down < S::kDown; ++down) products[down].add(at[down][j], operand);
    }
  }
};

// A result for each of a warp's own rows, in fp32.
template <int kHeadSize>
struct OwnSums {
  using S = Shape<kHeadSize>;
  Sums at[S::kDown][S::kAcross];

  // this += weights times rows 16 i to 16 i + 15 of `other`
  DEVICE void add_weighted(const Sums (&weights)[S::kDown], const Streamed<kHeadSize>& other,
                           int i) {
    Block rounded[S::kDown];
#pragma unroll
    for (int down = 0; down < S::kDown; ++down) rounded[down] = weights[down].rounded();
#pragma unroll
    for (int j = 0; j < S::kAcross; ++j) {
      const Operand operand = other.flipped_block(i, j);
#pragma unroll
      for (int down = 0; down < S::kDown; ++down) at[down][j].add(rounded[down], operand);
    }
  }

  DEVICE void scale_row(int down, int half, float factor) {
#pragma unroll
    for (int cell = 0; cell < 2 * S::kAcross; ++cell) {
      float* pair = at[down][cell / 2].at + cell % 2 * 4 + 2 * half;
      pair[0] *= factor;
      pair[1] *= factor;
    }
  }

  DEVICE void store_row(int down, int half, float factor, Bf16* target) const {
#pragma unroll
    for (int cell = 0; cell < 2 * S::kAcross; ++cell) {
      const float* pair = at[down][cell / 2].at + cell % 2 * 4 + 2 * half;
      reinterpret_cast<uint32_t*>(target)[4 * cell + lane_index() % 4] =
          pack_pair(pair[0] * factor, pair[1] * factor);
    }
  }
};

// Calls body(down, n) for value n of block `down`, over all of a lane's values in a column of
// blocks.
template <int kDown, class Body>
DEVICE void for_each_value(Body body) {
#pragma unroll
  for (int down = 0; down < kDown; ++down) {
#pragma unroll
    for (int n = 0; n < 8; ++n) body(down, n);
  }
}

// Calls work(stage, step) for each step, while start_loading(stage, step + 1) fills the other
// stage.
template <class Stage>
struct DoubleBuffer {
  Stage stages[2];

  template <class StartLoading, class Work>
  DEVICE void run(int steps, StartLoading start_loading, Work work) {
    start_loading(stages[0], 0);
    for (int step = 0; step < steps; ++step) {
      ptx::commit_copies();
      ptx::wait_for_copies<0>();
      __syncthreads();
      if (step + 1 < steps) start_loading(stages[(step + 1) % 2], step + 1);
      work(stages[step % 2], step);
    }
  }
};

template <int kHeadSize>
struct KeysAndValues {
  Streamed<kHeadSize> keys, values;
};

template <int kHeadSize>
using KeyBuffer = DoubleBuffer<KeysAndValues<kHeadSize>>;

struct HideNothing {
  template <class... Any>
  DEVICE void operator()(const Any&...) const {}
};

// For a block that owns queries: calls work(tile, hide) for each tile of keys that the warp sees.
// hide(products, i) sets to minus infinity the products with those of the tile's keys 16 i to
// 16 i + 15 that a row must not see. Most tiles hide nothing, and have a copy of the code without
// it.
template <int kHeadSize, class Work>
DEVICE void for_each_key_tile(const Args& args, const Place<kHeadSize>& place, Work work) {
  constexpr int kDown = Shape<kHeadSize>::kDown;
  const int start = args.first_key(place.block_first) / kSize * kSize;
  const int end = args.last_key(place.block_last()) + 1;
  const int any_first = args.first_key(place.warp_first);
  const int any_last = args.last_key(place.warp_last());
  const int all_first = args.first_key(place.warp_last());
  const int all_last = args.last_key(place.warp_first);
  const Bf16* keys = args.keys + args.key_offset(0, place.head / args.group);

  const auto start_loading = [&](KeysAndValues<kHeadSize>& tile, int step) {
    const int key = start + step * kSize;
    const Bf16* source = keys + args.key_offset(key, 0);
    tile.keys.start_loading(source, args.key_stride, end - key);
    tile.values.start_loading(source + args.kv_width, args.key_stride, end - key);
  };
  const auto visit = [&](const KeysAndValues<kHeadSize>& tile, int step) {
    const int key = start + step * kSize;
    if (key >= all_first && key + kSize - 1 <= all_last) {
      return work(tile, HideNothing{});
    }
    if (key > any_last || key + kSize - 1 < any_first) return;
    int first[kDown][2];
    int last[kDown][2];
    for_each_row<kDown>([&](int down, int half) {
      first[down][half] = args.first_key(place.row(down, half)) - key - Sums::column(0);
      last[down][half] = args.last_key(place.row(down, half)) - key - Sums::column(0);
    });
    work(tile, [&](Sums(&products)[kDown], int i) {
      for_each_value<kDown>([&](int down, int n) {
        const int column = 16 * i + n % 2 + n / 4 * 8;  // from this lane's first
        if (column < first[down][half_of(n)] || column > last[down][half_of(n)]) {
          products[down].at[n] = -INFINITY;
        }
      });
    });
  };
  dynamic_shared<KeyBuffer<kHeadSize>>().run((end - start + kSize - 1) / kSize, start_loading,
                                             visit);
}

// Calls body(std::integral_constant<int, head_size>{}).
template <class Body>
void with_head_size(int64_t head_size, Body body) {
  if (head_size == 128) return body(std::integral_constant<int, 128>{});
  body(std::integral_constant<int, 64>{});
}

}  // namespace rwkvtrain::cuda::tiled
