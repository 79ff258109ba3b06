#pragma once

#include "cuda/layout.h"

namespace rwkvtrain::cuda {

struct GatedNormLayout {
  int64_t strips;
  float* d_weight;  // [strips, width]
  float* d_bias;    // likewise
  float* by_head;   // [width]: the weight's gradient, before the heads are added up
  int64_t bytes;

  GatedNormLayout(const GatedNorm& norm, void* workspace)
      : strips(ceil_div(norm.y.rows, kHeadStripRows)) {
    WorkspaceAllocator allocator(workspace);
    d_weight = allocator.take<float>(strips * norm.y.cols);
    d_bias = allocator.take<float>(strips * norm.y.cols);
    by_head = allocator.take<float>(norm.y.cols);
    bytes = allocator.bytes();
  }
};

}  // namespace rwkvtrain::cuda
