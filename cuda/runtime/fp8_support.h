#pragma once

#include "base/errors.h"
#include "cuda/backend.h"

namespace rwkvtrain::cuda {

// Throws InputError if this cuBLAS has no fp8 products for the card. Version 12.1.3 is 120103.
inline void require_fp8_products(const Card& card, int cublas_version) {
  const bool is_ada = card.capability == 89;
  if (cublas_version >= (is_ada ? 120103 : 111103)) return;
  throw InputError(
      "run.precision is fp8, which on the {} needs cuBLAS {} or newer, but this one is {}.{}.{}. "
      "Set run.precision to bf16, or build with a newer CUDA toolkit",
      card.name, is_ada ? "12.1.3 (CUDA 12.1 Update 1)" : "11.11.3 (CUDA 11.8)",
      cublas_version / 10000, cublas_version / 100 % 100, cublas_version % 100);
}

}  // namespace rwkvtrain::cuda
