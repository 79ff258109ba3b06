#include "model/mixers/attention.h"

#include "base/errors.h"
#include "model/layers/affine.h"
#include "model/layers/branch.h"
#include "model/layers/norms.h"

namespace rwkvtrain {
namespace {

constexpr const char* kName = "attention";
constexpr const char* kKvHeads = "kv_heads";

int64_t kv_width(const ModelSpec& spec) {
  return spec.mixer_size(kName, kKvHeads) * spec.head_size;
}

class SelfAttention final : public Branch {
 public:
  SelfAttention(const LayerNorm& norm, const Declaration& att)
      : head_size_(att.spec.head_size),
        rotary_(att.architecture().position_encoding == PositionEncoding::Rotary),
        norm_(norm),
        qkv_(att, "qkv", att.spec.width + 2 * kv_width(att.spec), att.spec.width,
             att.architecture().input_start(att.spec)),
        output_(att, "output", att.spec.width, att.spec.width,
                att.architecture().output_start(att.spec)),
        cache_(att.states.add_cache(2 * kv_width(att.spec))) {}

  std::any forward(const Pass& pass, const Tensor& x, const Tensor& out) const override {
    const Tensor normed = pass.stack.push_like(x);
    const Saved saved{norm_.forward(pass, x, normed), normed, bind(pass, x)};
    qkv_.forward(pass, normed, saved.attention.qkv);
    attend(pass, saved.attention);
    if (out) output_.forward(pass, saved.attention.out, out, x);
    return saved;
  }

  void decode(const Pass& pass, const Tensor& x, const Tensor& out) const override {
    const NormForward norm{norm_.bind(pass, x), {pass.stack.push_like(x)}};
    const Attention attention = bind(pass, x);
    pass.run(MatVec{{qkv_.decode(pass, norm.outs[0], attention.qkv)}, norm});
    attend(pass, attention);
    pass.run(MatVec{{output_.decode(pass, attention.out, out, {}, x)}});
  }

  void backward(const Pass& pass, const std::any& from_forward, const Tensor& d_x) const override {
    const auto& [norm, normed, attention] = std::any_cast<const Saved&>(from_forward);
    const Stack::Scope scope(pass.stack);
    const Tensor d_attended = pass.stack.push_like(d_x);
    const Tensor d_qkv = pass.stack.push_like(attention.qkv);
    output_.backward(pass, attention.out, d_x, d_attended);
    pass.run(AttentionBackward{attention, d_attended, d_qkv});
    rotate(pass, attention, d_qkv, true);
    const Tensor& d_normed = d_attended;  // reuses memory that is no longer needed
    qkv_.backward(pass, normed, d_qkv, d_normed);
    pass.run(NormBackward{.norm = norm, .d_outs = {d_normed}, .d_x = d_x, .add_to_d_x = true});
  }

 private:
  struct Saved {
    Norm norm;
    Tensor normed;
    Attention attention;
  };

  Attention bind(const Pass& pass, const Tensor& x) const {
    Attention attention{head_size_, pass.positions, pass.push(qkv_.outputs(pass)),
                        pass.stack.push_like(x)};
    if (pass.cache == nullptr) {
      attention.log_sums = pass.stack.push(pass.backend().wide_dtype(), attention.heads(), x.rows);
    }
    return attention;
  }

  void rotate(const Pass& pass, const Attention& attention, const Tensor& qkv,
              bool backward) const {
    if (!rotary_) return;
    const int64_t queries_and_keys = qkv.cols - attention.kv_width();
    pass.run(Rotate{qkv, pass.positions, queries_and_keys, head_size_, backward});
  }

  void attend(const Pass& pass, const Attention& attention) const {
    rotate(pass, attention, attention.qkv, false);
    pass.run(AttentionForward{attention, entry_of(pass.cache, cache_)});
  }

  int64_t head_size_;
  bool rotary_;
  LayerNorm norm_;
  Affine qkv_;
  Affine output_;
  CacheId cache_;
};

std::unique_ptr<Branch> make(const Declaration& block) {
  return std::make_unique<SelfAttention>(LayerNorm(block, "ln1"), block.under("att"));
}

void validate_heads(const ModelSpec& spec) {
  const int64_t kv_heads = spec.mixer_size(kName, kKvHeads);
  const Architecture& architecture = find_architecture(spec.architecture);
  if (!architecture.allows_grouped_heads && kv_heads != spec.heads()) {
    throw InputError(
        "{} is {}, but {} has keys and values for each of its {} heads; leave the key out",
        size_key(kName, kKvHeads), kv_heads, architecture.title, spec.heads());
  }
  if (spec.heads() % kv_heads == 0) return;
  std::string divisors = "1";
  for (int64_t count = 2; count <= spec.heads(); ++count) {
    if (spec.heads() % count == 0) divisors += formatted(", {}", count);
  }
  throw InputError(
      "{} is {}, which does not divide the {} heads (model.width / model.head_size); choose from: "
      "{}",
      size_key(kName, kKvHeads), kv_heads, spec.heads(), divisors);
}

}  // namespace

Mixer attention_mixer() {
  return {.name = kName,
          .make = make,
          .sizes = {{kKvHeads, 1 << 13, [](const ModelSpec& spec) { return spec.heads(); }}},
          .validate = validate_heads};
}

}  // namespace rwkvtrain
