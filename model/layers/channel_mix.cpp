#include "model/layers/channel_mix.h"

#include <cmath>

#include "model/layers/linear.h"
#include "model/layers/norms.h"

namespace rwkvtrain {
namespace {

class ChannelMix final : public Branch {
 public:
  ChannelMix(const LayerNorm& norm, const Declaration& ffn)
      : norm_(norm, ffn, {{"x_k", std::pow(ffn.layers_left(), 4)}}),
        key_(Linear::large(ffn, "key", ffn.spec.ffn_width, ffn.spec.width,
                           Initializer::orthogonal(1))),
        value_(Linear::large(ffn, "value", ffn.spec.width, ffn.spec.ffn_width,
                             Initializer::constant(0))) {}

  std::any forward(const Pass& pass, const Tensor& x, const Tensor& out) const override {
    const Saved saved{norm_.forward(pass, x), pass.push_factor(key_.outputs(pass))};
    const Factor& hidden = saved.hidden;
    key_.forward(pass, saved.mixed.factor(0), hidden.stored, {},
                 Epilogue::forward(Activation::SquaredRelu, hidden.fp8_scale));
    if (out) value_.forward(pass, hidden, out, x);
    return saved;
  }

  void decode(const Pass& pass, const Tensor& x, const Tensor& out) const override {
    const NormForward mixed = norm_.bind(pass, x);
    const Tensor hidden = pass.push(key_.outputs(pass));
    pass.run(MatVec{{key_.decode(pass, mixed.outs[0], hidden, Activation::SquaredRelu)}, mixed});
    pass.run(MatVec{{value_.decode(pass, hidden, out, {}, x)}});
  }

  void backward(const Pass& pass, const std::any& from_forward, const Tensor& d_x) const override {
    const auto& saved = std::any_cast<const Saved&>(from_forward);
    const Stack::Scope scope(pass.stack);
    const Factor d_hidden = pass.push_factor(saved.hidden.cols());
    const Tensor d_mixed = pass.stack.push_like(d_x);
    value_.backward(
        pass, saved.hidden, d_x, d_hidden.stored, {},
        Epilogue::backward(Activation::SquaredRelu, saved.hidden.stored, d_hidden.fp8_scale));
    key_.backward(pass, saved.mixed.factor(0), d_hidden, d_mixed);
    norm_.backward(pass, saved.mixed, {d_mixed}, d_x);
  }

 private:
  struct Saved {
    NormForward mixed;
    Factor hidden;
  };

  ShiftedNorm norm_;
  Linear key_;
  Linear value_;
};

}  // namespace

std::unique_ptr<Branch> make_channel_mix(const Declaration& block) {
  return std::make_unique<ChannelMix>(LayerNorm(block, "ln2"), block.under("ffn"));
}

}  // namespace rwkvtrain
