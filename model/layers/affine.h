#pragma once

#include <optional>
#include <string>

#include "model/layers/declaration.h"
#include "model/layers/linear.h"

namespace rwkvtrain {

// NAME.weight, stored [outputs, inputs], and NAME.bias in a model that has biases.
class Affine {
 public:
  Affine(const Declaration& parent, const std::string& name, int64_t outputs, int64_t inputs,
         Initializer start)
      : matrix_(Linear::large(parent, name, outputs, inputs, std::move(start))) {
    if (!parent.architecture().has_biases) return;
    bias_ = parent.vector(name + ".bias", {outputs}, Initializer::constant(0));
  }

  int64_t outputs(const Pass& pass) const { return matrix_.outputs(pass); }

  // out = x matrix + bias + addend. `gelu` is optional, needs the bias, and receives gelu(out).
  void forward(const Pass& pass, const Tensor& x, const Tensor& out, const Tensor& addend = {},
               const Tensor& gelu = {}) const {
    matrix_.forward(pass, x, out, addend);
    if (bias_) pass.run(BiasForward{out, pass.weights[*bias_].value, gelu});
  }

  VectorProduct decode(const Pass& pass, const Tensor& x, const Tensor& out,
                       std::optional<Activation> activation = {}, const Tensor& addend = {}) const {
    VectorProduct product = matrix_.decode(pass, x, out, activation, addend);
    if (bias_) product.bias = pass.weights[*bias_].value;
    return product;
  }

  // After a forward with `gelu`, pass that forward's `out` as `before_gelu`. d_out is then the
  // gradient of `gelu`, and is overwritten.
  void backward(const Pass& pass, const Tensor& x, const Tensor& d_out, const Tensor& d_x,
                const Tensor& before_gelu = {}) const {
    if (bias_) pass.run(BiasBackward{d_out, pass.weights[*bias_].gradient, before_gelu});
    matrix_.backward(pass, x, d_out, d_x);
  }

 private:
  Linear matrix_;
  std::optional<ParameterId> bias_;
};

}  // namespace rwkvtrain
