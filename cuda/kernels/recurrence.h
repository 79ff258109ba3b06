#pragma once

#include "cuda/kernels/kernels.h"
#include "cuda/recurrence_layout.h"

// The token-by-token recurrence, in fp32, from the layout's `x` to its `y` and back:
//   S = S (diag(w) + a b^T) + v k^T;  y = S r

namespace rwkvtrain::cuda {

void recurrence_forward(const RecurrenceLayout& layout, const Tensor& resets,
                        const Tensor& state_in, const Tensor& state_out, const Queue& queue);

void recurrence_backward(const RecurrenceLayout& layout, const Tensor& resets,
                         const Tensor& d_state_out, const Tensor& d_state_in, const Queue& queue);

}  // namespace rwkvtrain::cuda
