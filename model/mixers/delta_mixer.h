#pragma once

#include <optional>
#include <vector>

#include "model/layers/branch.h"
#include "model/layers/linear.h"
#include "model/layers/norms.h"
#include "model/mixers/registry.h"

// What Gated DeltaNet and GDN-2 share, which is all but their projections and tensor names:
//   out = x + output(gated_norm(delta_rule(convolution(...), ...))), from projections of ln1(x)

namespace rwkvtrain {

// matrix(x), or matrix(down(x)).
struct DeltaProjection {
  // The input of the layer that the projection supplies.
  enum class Feeds { Convolved, Decay, Erase, Write, Gate };

  Feeds feeds;
  Linear matrix;
  std::optional<Linear> down;
};

struct DeltaLayer {
  LayerNorm norm;
  DeltaHeads heads;
  std::vector<DeltaProjection> projections;
  std::vector<ParameterId> taps;  // for each convolved projection; together those are q, k and v
  ParameterId a_log;
  ParameterId dt_bias;
  ParameterId norm_weight;
  std::optional<ParameterId> gate_bias;
  GateFunction gate;
  double epsilon;
  Linear output;
};

std::unique_ptr<Branch> make_delta_mixer(const Declaration& att, DeltaLayer layer);

// These declare parameters. A projection starts orthogonal times `gain`, or at zero for a gain of
// 0.
Linear declare_projection(const Declaration& att, const std::string& name, int64_t outputs,
                          int64_t inputs, double gain);
Linear declare_narrow_projection(const Declaration& att, const std::string& name, int64_t outputs,
                                 int64_t inputs, double gain);
ParameterId declare_taps(const Declaration& att, const std::string& name, int64_t channels);
ParameterId declare_a_log(const Declaration& att, const DeltaHeads& heads);
ParameterId declare_dt_bias(const Declaration& att, const DeltaHeads& heads);

// A Mixer with the keys key_size, value_size, key_heads and value_heads.
Mixer delta_mixer(const std::string& name, decltype(Mixer::make) make);
DeltaHeads delta_heads(const ModelSpec& spec, const std::string& mixer, bool by_channel = false);

}  // namespace rwkvtrain
