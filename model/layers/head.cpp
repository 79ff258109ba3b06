#include "model/layers/head.h"

#include <algorithm>
#include <cmath>

namespace rwkvtrain {
namespace {

ParameterId declare_matrix(const Declaration& model) {
  const ModelSpec& spec = model.spec;
  const double ratio = static_cast<double>(spec.vocab_size) / static_cast<double>(spec.width);
  return model.matrix("head.weight", ParameterRole::Head, spec.vocab_size, spec.width,
                      Initializer::orthogonal(0.5 * std::sqrt(std::max(1.0, ratio))));
}

}  // namespace

Head::Head(const Declaration& model, ParameterId embedding)
    : norm_(model, "ln_out"),
      output_(model.architecture().ties_head ? embedding : declare_matrix(model)) {}

void Head::score(const Pass& pass, const Tensor& x, const Objective& objective,
                 const Tensor& d_x) const {
  const Stack::Scope scope(pass.stack);
  const Tensor normed = pass.stack.push_like(x);
  const Tensor d_normed = d_x ? pass.stack.push_like(x) : Tensor();
  const Norm norm = norm_.forward(pass, x, normed);

  const int64_t vocabulary = output_.outputs(pass);
  const int64_t stride = round_up(vocabulary, 8);  // aligned rows, whatever the vocabulary
  const int64_t fitting =
      std::max<int64_t>(1, pass.logit_chunk_bytes / (stride * size_of(x.dtype)));
  const int64_t chunk_rows = std::min(x.rows, fitting > 128 ? fitting / 128 * 128 : fitting);
  const Tensor room = pass.stack.push(x.dtype, chunk_rows, stride).first_columns(vocabulary);

  for (int64_t first = 0; first < x.rows; first += chunk_rows) {
    const int64_t count = std::min(chunk_rows, x.rows - first);
    const LogitChunk chunk{room.row_range(0, count), first, static_cast<bool>(d_x)};
    output_.forward(pass, chunk.rows_of(normed), chunk.logits);
    objective.score(pass, chunk);
    if (d_x) output_.backward(pass, chunk.rows_of(normed), chunk.logits, chunk.rows_of(d_normed));
  }
  if (d_x) pass.run(NormBackward{norm, {d_normed}, d_x});
}

void Head::decode(const Pass& pass, const Tensor& x, const Tensor& logits) const {
  const NormForward norm{norm_.bind(pass, x), {pass.stack.push_like(x)}};
  pass.run(MatVec{{output_.decode(pass, norm.outs[0], logits)}, norm});
}

}  // namespace rwkvtrain
