#pragma once

#include "cuda/kernels/kernels.h"
#include "cuda/sm80/delta_layout.h"

// DeltaRule on tensor cores, in bf16, for the heads that ChunkedDeltaLayout supports.
// docs/recurrence.md has the formulas.

namespace rwkvtrain::cuda {

void launch_chunked(const DeltaForward& op, const Queue& queue);
void launch_chunked(const DeltaBackward& op, const Queue& queue);

// The parts that run chunk after chunk. scan_forward writes y, U and each chunk's S. scan_backward
// writes Z and each chunk's D.
void scan_forward(const DeltaForward& op, const ChunkedDeltaLayout& layout, const Queue& queue);
void scan_backward(const DeltaBackward& op, const ChunkedDeltaLayout& layout, const Queue& queue);

}  // namespace rwkvtrain::cuda
