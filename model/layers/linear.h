#pragma once

#include <optional>
#include <string>

#include "model/layers/declaration.h"
#include "model/layers/product_batch.h"

namespace rwkvtrain {

// A matrix without a bias. It alone decides which products its forward and backward take, so its
// callers need not know whether it trains or uses fp8.
class Linear {
 public:
  using Stage = ProductBatch::Stage;

  // These two declare NAME.weight, as a ParameterRole::BlockMatrix and as a
  // ParameterRole::NarrowMatrix.
  static Linear large(const Declaration& parent, const std::string& name, int64_t outputs,
                      int64_t inputs, Initializer start);
  static Linear narrow(const Declaration& parent, const std::string& name, int64_t outputs,
                       int64_t inputs, Initializer start);
  // Declares NAME as RWKV-7 stores a low-rank factor: [inputs, outputs], with no weight decay.
  static Linear low_rank_factor(const Declaration& parent, const std::string& name, int64_t outputs,
                                int64_t inputs, Initializer start);
  // Multiplies by a matrix that is already declared.
  explicit Linear(ParameterId id) : id_(id) {}

  int64_t outputs(const Pass& pass) const { return matrix(pass).cols(); }

  // These two add their work to a batch, from `stage` on, and return the first stage that may read
  // the result. The addend is optional, and may be the result itself. An epilogue is applied to the
  // result last.

  // out = x matrix + addend
  Stage forward(Stage stage, const Factor& x, const Tensor& out, const Tensor& addend = {},
                const std::optional<Epilogue>& epilogue = {}) const;
  // d_x = d_out matrix^T + addend, and the matrix's gradient if it trains.
  Stage backward(Stage stage, const Factor& x, const Factor& d_out, const Tensor& d_x,
                 const Tensor& addend = {}, const std::optional<Epilogue>& epilogue = {}) const;

  // The same, run at once, for a matrix that has no others to run beside it.
  void forward(const Pass& pass, const Factor& x, const Tensor& out, const Tensor& addend = {},
               const std::optional<Epilogue>& epilogue = {}) const;
  void backward(const Pass& pass, const Factor& x, const Factor& d_out, const Tensor& d_x,
                const Tensor& addend = {}, const std::optional<Epilogue>& epilogue = {}) const;

  // The forward for a single token, as a part of a MatVec.
  VectorProduct decode(const Pass& pass, const Tensor& x, const Tensor& out,
                       std::optional<Activation> activation = {}, const Tensor& addend = {}) const {
    return {out, x, matrix(pass), activation, addend};
  }

 private:
  bool is_large(const Pass& pass) const;
  bool outputs_first(const Pass& pass) const;
  Factor matrix(const Pass& pass) const;  // as [inputs, outputs]

  ParameterId id_;
};

}  // namespace rwkvtrain
