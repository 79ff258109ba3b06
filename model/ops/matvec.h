#pragma once

#include <optional>
#include <vector>

#include "model/ops/activation.h"
#include "model/ops/matmul.h"
#include "model/ops/norm.h"

namespace rwkvtrain {

// out = activation(in matrix + bias) + addend, for one row. The last three are optional.
struct VectorProduct {
  Tensor out;  // may have the wide type
  Tensor in;
  Factor matrix;
  std::optional<Activation> activation;
  Tensor addend;
  Tensor bias;  // the wide type
};

// Up to kMaxProducts independent matrix-vector products, with an optional norm before them. They
// are one operation because decoding a token is limited by the number of launches. The norm's
// `outs` only identify which product reads which output: a backend need not write them or the
// statistics.
struct MatVec {
  static constexpr size_t kMaxProducts = 8;

  std::vector<VectorProduct> products;
  std::optional<NormForward> norm;
};

}  // namespace rwkvtrain
