#pragma once

#include "cuda/kernels/kernels.h"
#include "cuda/recurrence_layout.h"

// The only serial part of the chunked recurrence: one 64 x 64 product a chunk.

namespace rwkvtrain::cuda {

// S = (carry S + S P + Q) diag(decay), leaving each chunk's incoming S in place of its Q.
void scan_forward(const ChunkedWkv7Layout& layout, const Wkv7Shape& shape, const Tensor& state_in,
                  const Tensor& state_out, const Queue& queue);

// D = dS diag(decay);  dS = carry D + D P^T + E, leaving each chunk's D in place of its E.
void scan_backward(const ChunkedWkv7Layout& layout, const Wkv7Shape& shape,
                   const Tensor& d_state_out, const Tensor& d_state_in, const Queue& queue);

}  // namespace rwkvtrain::cuda
