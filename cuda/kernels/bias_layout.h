#pragma once

#include "cuda/layout.h"

namespace rwkvtrain::cuda {

struct BiasBackwardLayout {
  static constexpr int kStripRows = 32;  // rows in one partial sum

  int64_t strips;
  float* partial;  // [strips, width]
  int64_t bytes;

  BiasBackwardLayout(const BiasBackward& op, void* workspace)
      : strips(ceil_div(op.gradient.rows, kStripRows)),
        partial(static_cast<float*>(workspace)),
        bytes(strips * op.gradient.cols * size_of(DType::F32)) {}
};

}  // namespace rwkvtrain::cuda
