#pragma once

#include <cuda_runtime.h>

#include <functional>

#include "model/ops/matmul.h"

namespace rwkvtrain::cuda {

// Multiplies, and leaves the epilogues to its caller.
using MatmulRunner = std::function<void(const Matmul&)>;

// True fp32 through cublasSgemm, which every card has.
MatmulRunner make_fp32_matmul(cudaStream_t stream);

// bf16 operands, or those of an Fp8Plan, with fp32 sums through cuBLASLt, side by side on streams
// that `stream` waits for.
MatmulRunner make_bf16_matmul(cudaStream_t stream);

// The version of the cuBLASLt that was loaded: 120103 for 12.1.3.
int cublas_version();

}  // namespace rwkvtrain::cuda
