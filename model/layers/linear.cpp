#include "model/layers/linear.h"

namespace rwkvtrain {

Linear Linear::large(const Declaration& parent, const std::string& name, int64_t outputs,
                     int64_t inputs, Initializer start) {
  return Linear(parent.matrix(name + ".weight", ParameterRole::BlockMatrix, outputs, inputs,
                              std::move(start)));
}

Linear Linear::narrow(const Declaration& parent, const std::string& name, int64_t outputs,
                      int64_t inputs, Initializer start) {
  return Linear(parent.matrix(name + ".weight", ParameterRole::NarrowMatrix, outputs, inputs,
                              std::move(start)));
}

Linear Linear::low_rank_factor(const Declaration& parent, const std::string& name, int64_t outputs,
                               int64_t inputs, Initializer start) {
  return Linear(parent.add({.name = name,
                            .shape = {inputs, outputs},
                            .role = ParameterRole::NarrowMatrix,
                            .layout = Layout::InputsFirst,
                            .storage = Storage::Compute,
                            .initializer = std::move(start)}));
}

Linear::Stage Linear::forward(Stage stage, const Factor& x, const Tensor& out, const Tensor& addend,
                              const std::optional<Epilogue>& epilogue) const {
  const Pass& pass = stage.pass();
  stage.add({.out = out,
             .a = x,
             .b = matrix(pass),
             .addend = addend,
             .allows_fp8 = pass.fp8 && is_large(pass),
             .epilogue = epilogue});
  return stage.next();
}

Linear::Stage Linear::backward(Stage stage, const Factor& x, const Factor& d_out, const Tensor& d_x,
                               const Tensor& addend,
                               const std::optional<Epilogue>& epilogue) const {
  const Pass& pass = stage.pass();
  const bool fp8 = pass.fp8 && is_large(pass);
  if (const Tensor gradient = pass.weights[id_].gradient) {
    const bool overwrites = pass.starts_gradients && is_large(pass);
    stage.add({.out = gradient,
               .a = transposed(outputs_first(pass) ? d_out : x),
               .b = outputs_first(pass) ? x : d_out,
               .addend = overwrites ? Tensor() : gradient,
               .allows_fp8 = fp8});
  }
  stage.add({.out = d_x,
             .a = d_out,
             .b = transposed(matrix(pass)),
             .addend = addend,
             .allows_fp8 = fp8,
             .epilogue = epilogue});
  return stage.next();
}

void Linear::forward(const Pass& pass, const Factor& x, const Tensor& out, const Tensor& addend,
                     const std::optional<Epilogue>& epilogue) const {
  ProductBatch batch(pass);
  forward(batch.first(), x, out, addend, epilogue);
  batch.run();
}

void Linear::backward(const Pass& pass, const Factor& x, const Factor& d_out, const Tensor& d_x,
                      const Tensor& addend, const std::optional<Epilogue>& epilogue) const {
  ProductBatch batch(pass);
  backward(batch.first(), x, d_out, d_x, addend, epilogue);
  batch.run();
}

bool Linear::is_large(const Pass& pass) const {
  return pass.weights.table()[id_].role == ParameterRole::BlockMatrix;
}

bool Linear::outputs_first(const Pass& pass) const {
  return pass.weights.table()[id_].layout == Layout::OutputsFirst;
}

Factor Linear::matrix(const Pass& pass) const {
  return with_scale({pass.weights[id_].value, outputs_first(pass)},
                    is_large(pass) ? pass.weight_scales : Tensor(), static_cast<int64_t>(id_));
}

}  // namespace rwkvtrain
