#pragma once

#include <cublasLt.h>

#include <optional>

#include "model/ops/matmul.h"

namespace rwkvtrain::cuda {

// A variant of cuBLASLt's suggestion that was measured to be faster for such products, with this
// card and this version of the library. The caller must ask the library whether it can run.
std::optional<cublasLtMatmulAlgo_t> tuned_algorithm(const Product& product,
                                                    cublasLtMatmulAlgo_t suggested);

}  // namespace rwkvtrain::cuda
