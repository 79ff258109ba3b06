#pragma once

#include "cuda/layout.h"

namespace rwkvtrain::cuda {

struct ConvolutionLayout {
  static constexpr int kStripRows = 64;  // consecutive positions that one thread processes

  int64_t strips;  // in all sequences
  int64_t bytes;   // of partial sums: [strips, channels, kTaps] for one part after another

  explicit ConvolutionLayout(const Convolution& convolution)
      : strips(convolution.sequences.count * ceil_div(convolution.sequences.time, kStripRows)),
        bytes(strips * convolution.channels() * kTaps * size_of(DType::F32)) {}
};

}  // namespace rwkvtrain::cuda
