#pragma once

#include "cuda/kernels/kernels.h"
#include "cuda/sm80/delta_layout.h"

// DeltaRule on tensor cores, in bf16, for the heads that ChunkedDeltaLayout supports.
// docs/recurrence.md has the formulas.

namespace rwkvtrain::cuda {

void launch_chunked(const DeltaForward& op, const Queue& queue);
void launch_chunked(const DeltaBackward& op, const Queue& queue);

// Their serial parts. The first leaves y, U and each chunk's S; the second, Z and each chunk's D.
void scan_forward(const DeltaForward& op, const ChunkedDeltaLayout& layout, const Queue& queue);
void scan_backward(const DeltaBackward& op, const ChunkedDeltaLayout& layout, const Queue& queue);

}  // namespace rwkvtrain::cuda
