#pragma once

#include "model/ops/common.h"

namespace rwkvtrain {

// out[row] = table[tokens[row]] + position_table[positions[row]]
struct EmbeddingForward {
  Tensor tokens;  // I32
  Tensor table;
  Tensor out;
  Tensor positions;  // I32; optional, with its table
  Tensor position_table;
};

struct EmbeddingBackward {
  Tensor tokens;
  Tensor d_out;
  Tensor d_table;  // optional
};

}  // namespace rwkvtrain
