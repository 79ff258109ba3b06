#include "model/layers/mlp.h"

#include "model/layers/affine.h"
#include "model/layers/norms.h"

namespace rwkvtrain {
namespace {

class Mlp final : public Branch {
 public:
  Mlp(const LayerNorm& norm, const Declaration& ffn)
      : norm_(norm),
        key_(ffn, "key", ffn.spec.ffn_width, ffn.spec.width,
             ffn.architecture().input_start(ffn.spec)),
        value_(ffn, "value", ffn.spec.width, ffn.spec.ffn_width,
               ffn.architecture().output_start(ffn.spec)) {}

  std::any forward(const Pass& pass, const Tensor& x, const Tensor& out) const override {
    const Tensor normed = pass.stack.push_like(x);
    const Saved saved{norm_.forward(pass, x, normed), normed, pass.push(key_.outputs(pass)),
                      pass.push(key_.outputs(pass))};
    key_.forward(pass, normed, saved.before_gelu, {}, saved.hidden);
    if (out) value_.forward(pass, saved.hidden, out, x);
    return saved;
  }

  void decode(const Pass& pass, const Tensor& x, const Tensor& out) const override {
    const NormForward norm{norm_.bind(pass, x), {pass.stack.push_like(x)}};
    const Tensor hidden = pass.push(key_.outputs(pass));
    pass.run(MatVec{{key_.decode(pass, norm.outs[0], hidden, Activation::Gelu)}, norm});
    pass.run(MatVec{{value_.decode(pass, hidden, out, {}, x)}});
  }

  void backward(const Pass& pass, const std::any& from_forward, const Tensor& d_x) const override {
    const auto& saved = std::any_cast<const Saved&>(from_forward);
    const Stack::Scope scope(pass.stack);
    const Tensor d_hidden = pass.stack.push_like(saved.hidden);
    const Tensor d_normed = pass.stack.push_like(d_x);
    value_.backward(pass, saved.hidden, d_x, d_hidden);
    key_.backward(pass, saved.normed, d_hidden, d_normed, saved.before_gelu);
    pass.run(
        NormBackward{.norm = saved.norm, .d_outs = {d_normed}, .d_x = d_x, .add_to_d_x = true});
  }

 private:
  struct Saved {
    Norm norm;
    Tensor normed;
    Tensor before_gelu;
    Tensor hidden;
  };

  LayerNorm norm_;
  Affine key_;
  Affine value_;
};

}  // namespace

std::unique_ptr<Branch> make_mlp(const Declaration& block) {
  return std::make_unique<Mlp>(LayerNorm(block, "ln2"), block.under("ffn"));
}

}  // namespace rwkvtrain
