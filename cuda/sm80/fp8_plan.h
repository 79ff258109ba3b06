#pragma once

#include <vector>

#include "model/ops/matmul.h"

namespace rwkvtrain::cuda {

// Lists the fp8 copies that a Matmul's products need, and places them in the workspace. Tensor
// cores take fp8 only with the summed index contiguous, so a factor may need a transposed copy too.
struct Fp8Plan {
  // The copies are U8 tensors of E4M3 values, whose rows are padded with zeros to 16 bytes.
  struct Operand {
    Tensor source;
    Tensor scale;
    bool measured = false;  // the factor brought its scale along
    Tensor plain;
    Tensor transposed;
  };

  std::vector<Operand> operands;
  Tensor unmeasured_scales;  // room for the scales that must still be computed
  Matmul products;           // the same products, reading the fp8 copies
  int64_t bytes = 0;

  static bool applies_to(const Matmul& op);  // whether any of its products will run in fp8

  Fp8Plan(const Matmul& op, void* workspace);
};

}  // namespace rwkvtrain::cuda
