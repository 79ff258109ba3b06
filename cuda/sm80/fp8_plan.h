#pragma once

#include <vector>

#include "model/ops/matmul.h"

namespace rwkvtrain::cuda {

// How the products of a Matmul that allow it come to run in fp8, and the workspace for that. Tensor
// cores take fp8 only with the summed index contiguous, so a factor may be needed both ways round.
struct Fp8Plan {
  // The copies are U8 tensors of E4M3 values, whose rows are padded with zeros to 16 bytes.
  struct Operand {
    Tensor source;
    Tensor scale;
    bool measured = false;  // by its producer
    Tensor plain;
    Tensor transposed;
  };

  std::vector<Operand> operands;
  Tensor unmeasured_scales;  // all of them, to be cleared
  Matmul products;           // over the copies
  int64_t bytes = 0;

  static bool applies_to(const Matmul& op);  // whether any of its products will run in fp8

  Fp8Plan(const Matmul& op, void* workspace);
};

}  // namespace rwkvtrain::cuda
