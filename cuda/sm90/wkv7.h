#pragma once

#include "cuda/kernels/kernels.h"
#include "cuda/sm90/wkv7_layout.h"

// Wkv7 on Hopper, for bf16 and heads of 64: one kernel for each pass, in which a block carries a
// head's state through its chunks. docs/recurrence.md derives it and names the matrices.

namespace rwkvtrain::cuda {

void launch_fused(const Wkv7Forward& op, const Queue& queue);
void launch_fused(const Wkv7Backward& op, const Queue& queue);

}  // namespace rwkvtrain::cuda
