#pragma once

#include <cuda_runtime.h>

namespace rwkvtrain::cuda {

// Throws when a runtime call failed. `doing` completes "CUDA failed while ...".
void check(cudaError_t status, const char* doing);

}  // namespace rwkvtrain::cuda
