#pragma once

#include "model/layers/pass.h"

namespace rwkvtrain {

// A matrix without a bias. It returns its products instead of running them, so that a layer can
// hand the independent ones to the backend together.
class Linear {
 public:
  explicit Linear(ParameterId id) : id_(id) {}

  int64_t outputs(const Pass& pass) const { return matrix(pass).cols(); }

  Product forward(const Pass& pass, const Factor& x, const Tensor& out,
                  const Tensor& addend = {}) const {
    return product(pass, out, x, matrix(pass), addend);
  }

  VectorProduct decode(const Pass& pass, const Tensor& x, const Tensor& out,
                       std::optional<Activation> activation = {}, const Tensor& addend = {}) const {
    return {out, x, matrix(pass), activation, addend};
  }

  Product input_gradient(const Pass& pass, const Factor& d_out, const Tensor& d_x,
                         const Tensor& addend = {}) const {
    return product(pass, d_x, d_out, transposed(matrix(pass)), addend);
  }

  Product weight_gradient(const Pass& pass, const Factor& x, const Factor& d_out) const {
    const Tensor gradient = pass.weights[id_].gradient;
    const Tensor so_far = pass.starts_gradients && is_large(pass) ? Tensor() : gradient;
    if (outputs_first(pass)) return product(pass, gradient, transposed(d_out), x, so_far);
    return product(pass, gradient, transposed(x), d_out, so_far);
  }

  // Both gradients, for a matrix with nothing to run beside it.
  void backward(const Pass& pass, const Factor& x, const Factor& d_out, const Tensor& d_x) const {
    pass.run(Matmul{{weight_gradient(pass, x, d_out), input_gradient(pass, d_out, d_x)}});
  }

 private:
  // Official checkpoints store ".weight" matrices [out, in], and low-rank factors [in, out].
  bool outputs_first(const Pass& pass) const {
    return pass.weights.table()[id_].layout == Layout::OutputsFirst;
  }

  bool is_large(const Pass& pass) const {
    return pass.weights.table()[id_].role == ParameterRole::BlockMatrix;
  }

  Factor matrix(const Pass& pass) const {
    return with_scale({pass.weights[id_].value, outputs_first(pass)},
                      is_large(pass) ? pass.weight_scales : Tensor(), static_cast<int64_t>(id_));
  }

  Product product(const Pass& pass, const Tensor& out, const Factor& a, const Factor& b,
                  const Tensor& addend) const {
    Product result{out, a, b, addend};
    result.allows_fp8 = pass.fp8 && is_large(pass);
    return result;
  }

  ParameterId id_;
};

}  // namespace rwkvtrain
