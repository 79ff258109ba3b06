#pragma once

#include <algorithm>

#include "cuda/layout.h"

// The workspace of LayerNorm and the token shift. See cuda/layout.h.

namespace rwkvtrain::cuda {

// The norm kernels give a thread eight channels, and a block a slice of the width.
struct NormSlices {
  static constexpr int kMostWarps = 8;  // which leaves a thread 255 registers

  int64_t count;
  int64_t warps;  // in each slice

  explicit NormSlices(int64_t width)
      : count(ceil_div(width, 256 * kMostWarps)), warps(ceil_div(width, 256 * count)) {}

  unsigned threads() const { return static_cast<unsigned>(32 * warps); }
};

struct NormBackwardLayout {
  // Each warp writes its own partial sums, so the grid has no more warps than it takes to saturate
  // a large card's memory bandwidth.
  static constexpr int64_t kMostWarps = 2560;
  static constexpr int64_t kShortestStrip = 16;

  NormSlices slices;
  int64_t most_strips;  // of consecutive rows, which one block processes
  float* partial;       // [strips, weight and bias and mixes, width]
  void* d_normed;  // the gradient between the norm and its mixes, where a row has several slices
  int64_t bytes;

  NormBackwardLayout(const Norm& norm, void* workspace)
      : slices(norm.x.cols),
        most_strips(std::min(ceil_div(norm.x.rows, kShortestStrip),
                             ceil_div(kMostWarps, slices.count * slices.warps))) {
    const auto mixes = static_cast<int64_t>(norm.mixes.size());
    WorkspaceAllocator allocator(workspace);
    partial = allocator.take<float>(most_strips * (2 + mixes) * norm.x.cols);
    d_normed = allocator.take<char>(mixes > 0 && slices.count > 1 ? norm.x.bytes() : 0);
    bytes = allocator.bytes();
  }
};

}  // namespace rwkvtrain::cuda
