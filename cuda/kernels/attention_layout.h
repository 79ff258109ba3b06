#pragma once

#include "cuda/layout.h"

// The workspaces of attention. See cuda/layout.h.

namespace rwkvtrain::cuda {

// For decoding one token. The cache is split among blocks, whose results a second kernel merges.
struct AttentionDecodeLayout {
  static constexpr int kSplit = 1024;  // positions in a block

  int capacity;
  int64_t splits;
  // Each [heads, splits], unless one split holds the whole cache.
  float* outs;  // of head_size values
  float* log_sums;
  int64_t bytes;

  static bool serves(const AttentionForward& op) { return op.cache && op.attention.out.rows == 1; }

  AttentionDecodeLayout(const AttentionForward& op, void* workspace)
      : capacity(static_cast<int>(op.cache.rows)), splits(ceil_div(capacity, kSplit)) {
    const int64_t count = splits > 1 ? op.attention.heads() * splits : 0;
    WorkspaceAllocator allocator(workspace);
    outs = allocator.take<float>(count * op.attention.head_size);
    log_sums = allocator.take<float>(count);
    bytes = allocator.bytes();
  }
};

// The backward pass runs a kernel for queries and then one for keys and values. This holds what the
// first computes for the second.
struct AttentionBackwardLayout {
  static constexpr int kTileRows = 64;

  struct alignas(16) Queries {
    float log2_sum[kTileRows];
    float mean_d_weight[kTileRows];  // out . d_out
    int32_t first_key[kTileRows];    // for tensor cores; for a padding row it exceeds every key
  };

  int tiles;
  Queries* queries;  // [heads, tiles]
  int64_t bytes;

  AttentionBackwardLayout(const Attention& attention, void* workspace)
      : tiles(static_cast<int>(ceil_div(attention.out.rows, kTileRows))),
        queries(static_cast<Queries*>(workspace)),
        bytes(attention.heads() * tiles * static_cast<int64_t>(sizeof(Queries))) {}
};

}  // namespace rwkvtrain::cuda
