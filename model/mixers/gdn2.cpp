#include "model/mixers/gdn2.h"

#include "model/mixers/delta_mixer.h"

namespace rwkvtrain {
namespace {

constexpr const char* kName = "gdn2";

std::unique_ptr<Branch> make(const Declaration& block) {
  using enum DeltaProjection::Feeds;
  const Declaration att = block.under("att");
  const DeltaHeads heads = delta_heads(block.spec, kName, /*by_channel=*/true);
  const int64_t width = block.spec.width;
  const int64_t keys = heads.key_width();
  const int64_t values = heads.value_width();
  const int64_t rank = heads.value_size;
  const auto project = [&](const char* name, int64_t outputs, double gain) {
    return declare_projection(att, name, outputs, width, gain);
  };
  DeltaLayer layer{
      .norm = LayerNorm(block, "ln1"),
      .heads = heads,
      .projections = {{Convolved, project("q_proj", keys, 1)},
                      {Convolved, project("k_proj", keys, 1)},
                      {Convolved, project("v_proj", values, 1)},
                      {Erase, project("b_proj", keys, 0.1)},
                      {Write, project("w_proj", values, 0.1)},
                      {Decay, declare_narrow_projection(att, "f_proj.1", keys, rank, 0.1),
                       declare_narrow_projection(att, "f_proj.0", rank, width, 1)},
                      {Gate, declare_narrow_projection(att, "g_proj.1", values, rank, 1),
                       declare_narrow_projection(att, "g_proj.0", rank, width, 1)}},
      .taps = {declare_taps(att, "q_conv1d", keys), declare_taps(att, "k_conv1d", keys),
               declare_taps(att, "v_conv1d", values)},
      .a_log = declare_a_log(att, heads),
      .dt_bias = declare_dt_bias(att, heads),
      .norm_weight = att.vector("o_norm.weight", {heads.value_size}, Initializer::constant(1)),
      .gate_bias = att.vector("g_proj.1.bias", {values}, Initializer::constant(0)),
      .gate = GateFunction::Sigmoid,
      .epsilon = 1e-5,
      .output = declare_projection(att, "o_proj", width, values, 0)};
  return make_delta_mixer(att, std::move(layer));
}

}  // namespace

Mixer gdn2_mixer() { return delta_mixer(kName, make); }

}  // namespace rwkvtrain
