#pragma once

#include <cuda_runtime.h>

namespace rwkvtrain::cuda {

// Fails when the card cannot run this build's kernels. Otherwise `attributes` tells which
// architecture's code the card runs.
cudaError_t probe_code(cudaFuncAttributes& attributes);

}  // namespace rwkvtrain::cuda
