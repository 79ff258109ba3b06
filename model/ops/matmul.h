#pragma once

#include <optional>
#include <vector>

#include "base/require.h"
#include "model/ops/activation.h"
#include "model/ops/fp8.h"

namespace rwkvtrain {

// A factor of a matrix product, as stored or transposed. If it exists in fp8 alone, `stored` has a
// shape and no memory.
struct Factor {
  Tensor stored;
  bool transposed = false;
  FactorFormat format = FactorFormat::Plain;
  // A Plain factor may save a backend work in fp8 (see fp8.h) by bringing its measured scale, or
  // else a delayed scale in `fp8`, with any layouts that were already rounded with that.
  Tensor fp8_scale;
  Fp8Matrix fp8;

  Factor(const Tensor& tensor, bool transpose = false)  // NOLINT(google-explicit-constructor)
      : stored(tensor), transposed(transpose) {}

  int64_t rows() const { return transposed ? stored.cols : stored.rows; }
  int64_t cols() const { return transposed ? stored.rows : stored.cols; }
};

// The factor, with row `index` of `scales` as its fp8 scale. `scales` may be absent.
inline Factor with_scale(Factor factor, const Tensor& scales, int64_t index = 0) {
  factor.fp8_scale = scales.row_range(index, 1);
  return factor;
}

inline Factor transposed(Factor factor) {
  factor.transposed = !factor.transposed;
  return factor;
}

// Elementwise work on a product's result, which a backend may fuse into the product:
//   forward:   out = function(out)
//   backward:  out *= the function's derivative, where the function gave `forward_outputs`
struct Epilogue {
  Activation function;
  Tensor forward_outputs;  // present in a backward alone

  // In a product that runs in fp8, the squared ReLU's result may go here in place of `out`, with a
  // delayed scale. It needs the plain layout, and a backward then reads its forward's.
  Fp8Matrix rounded;
  Fp8Matrix rounded_forward_outputs;

  bool is_backward() const { return forward_outputs || rounded_forward_outputs; }

  static Epilogue forward(Activation function, const Fp8Matrix& rounded = {}) {
    return {function, {}, rounded, {}};
  }
  static Epilogue backward(Activation function, const Factor& forward_outputs,
                           const Fp8Matrix& rounded = {}) {
    return {function, forward_outputs.stored, rounded, forward_outputs.fp8};
  }
};

struct AddToDiagonals {
  Tensor matrices;  // square ones, end to end
  double value = 0;
};

// out = epilogue(scale a b + addend_scale addend + diagonal I). The addend is optional, is laid out
// like `out`, and may be `out` itself.
struct Product {
  Tensor out;
  Factor a;
  Factor b;
  Tensor addend;
  double scale = 1;
  double addend_scale = 1;
  bool allows_fp8 = false;  // a backend may round each factor to fp8, with one scale for all of it
  int64_t batch = 1;        // the number of products; in each tensor their matrices lie end to end
  std::optional<Epilogue> epilogue;  // needs a batch of 1, and an `out` without gaps between rows
  bool symmetric = false;  // `out` will be, but for rounding, so a backend may mirror half of it
  double diagonal = 0;     // needs a square `out` without gaps between rows

  // One product of the batch.
  Product item(int64_t index) const {
    Product one = *this;
    if (batch == 1) return one;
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

  // The products, with every batch split into single ones.
  std::vector<Product> items() const {
    std::vector<Product> all;
    for (const Product& product : products) {
      for (int64_t i = 0; i < product.batch; ++i) all.push_back(product.item(i));
    }
    return all;
  }

  // Calls run(op) with each diagonal and each epilogue as an operation of its own. A backend that
  // does not fuse them runs these after the products.
  template <class Run>
  void for_each_epilogue(const Run& run) const {
    for (const Product& product : products) {
      if (product.diagonal != 0) {
        Tensor all = product.out;
        all.rows *= product.batch;
        run(AddToDiagonals{all, product.diagonal});
      }
      if (!product.epilogue) continue;
      require(product.batch == 1 && product.out && product.out.stride == product.out.cols,
              "an epilogue needs a single product with a dense result");
      const Epilogue& epilogue = *product.epilogue;
      if (epilogue.forward_outputs) {
        run(ActivationBackward{epilogue.function, epilogue.forward_outputs, product.out});
      } else {
        run(ActivationForward{epilogue.function, product.out});
      }
    }
  }
};

}  // namespace rwkvtrain
