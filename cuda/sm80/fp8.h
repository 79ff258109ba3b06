#pragma once

#include "cuda/kernels/kernels.h"
#include "cuda/sm80/fp8_plan.h"

namespace rwkvtrain::cuda {

void measure(const MeasureFp8& op, const Queue& queue);

// Finds the scales that are not yet known, and makes the copies.
void cast_operands(const Fp8Plan& plan, const Queue& queue);

}  // namespace rwkvtrain::cuda
