#pragma once

#include <vector>

#include "model/ops/fp8.h"

namespace rwkvtrain {

// A factor of a matrix product, as stored or transposed.
struct Factor {
  Tensor stored;
  bool transposed = false;
  Tensor fp8_scale;  // optional, where it is known: see fp8.h

  Factor(const Tensor& tensor, bool transpose = false)  // NOLINT(google-explicit-constructor)
      : stored(tensor), transposed(transpose) {}

  int64_t rows() const { return transposed ? stored.cols : stored.rows; }
  int64_t cols() const { return transposed ? stored.rows : stored.cols; }
};

// `scales` is optional.
inline Factor with_scale(Factor factor, const Tensor& scales, int64_t index = 0) {
  factor.fp8_scale = scales.row_range(index, 1);
  return factor;
}

inline Factor transposed(Factor factor) {
  factor.transposed = !factor.transposed;
  return factor;
}

// out = scale a b + addend_scale addend. The addend is optional, is laid out like `out`, and may be
// `out` itself.
struct Product {
  Tensor out;
  Factor a;
  Factor b;
  Tensor addend;
  double scale = 1;
  double addend_scale = 1;
  bool allows_fp8 = false;  // a backend may round each factor to fp8, with one scale for all of it
  int64_t batch = 1;        // so many products, with each tensor's next one right behind it

  Product item(int64_t index) const {
    Product one = *this;
    for (Tensor* tensor : {&one.out, &one.a.stored, &one.b.stored, &one.addend}) {
      *tensor = tensor->row_range(index * tensor->rows, tensor->rows);
    }
    one.batch = 1;
    return one;
  }
};

// Products that do not depend on one another, so that a backend may run them side by side.
struct Matmul {
  std::vector<Product> products;

  // For a backend that takes no batches.
  std::vector<Product> items() const {
    std::vector<Product> all;
    for (const Product& product : products) {
      for (int64_t i = 0; i < product.batch; ++i) all.push_back(product.item(i));
    }
    return all;
  }
};

}  // namespace rwkvtrain
