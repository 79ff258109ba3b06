#include "cuda/status.h"

#include "base/errors.h"

namespace rwkvtrain::cuda {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  throw RunError("CUDA failed while {}: {}", doing, cudaGetErrorString(status));
}

}  // namespace rwkvtrain::cuda
