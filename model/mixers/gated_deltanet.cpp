#include "model/mixers/gated_deltanet.h"

#include "model/mixers/delta_mixer.h"

namespace rwkvtrain {
namespace {

constexpr const char* kName = "gated_deltanet";

std::unique_ptr<Branch> make(const Declaration& block) {
  using enum DeltaProjection::Feeds;
  const Declaration att = block.under("att");
  const DeltaHeads heads = delta_heads(block.spec, kName);
  const int64_t width = block.spec.width;
  const auto project = [&](const char* name, int64_t outputs, double gain) {
    return declare_projection(att, name, outputs, width, gain);
  };
  const auto by_head = [&](const char* name) {
    return declare_narrow_projection(att, name, heads.value_heads, width, 0.1);
  };
  DeltaLayer layer{
      .norm = LayerNorm(block, "ln1"),
      .heads = heads,
      .projections = {{Convolved, project("in_proj_qkv", heads.qkv_width(), 1)},
                      {Gate, project("in_proj_z", heads.value_width(), 1)},
                      {Erase, by_head("in_proj_b")},
                      {Decay, by_head("in_proj_a")}},
      .taps = {declare_taps(att, "conv1d", heads.qkv_width())},
      .a_log = declare_a_log(att, heads),
      .dt_bias = declare_dt_bias(att, heads),
      .norm_weight = att.vector("norm.weight", {heads.value_size}, Initializer::constant(1)),
      .gate = GateFunction::Silu,
      .epsilon = 1e-6,
      .output = declare_projection(att, "out_proj", width, heads.value_width(), 0)};
  return make_delta_mixer(att, std::move(layer));
}

}  // namespace

Mixer gated_deltanet_mixer() { return delta_mixer(kName, make); }

}  // namespace rwkvtrain
