#pragma once

#include "tests/support/model_run.h"

namespace rwkvtrain::test {

// Gated DeltaNet, RWKV-7, GDN-2 and RWKV-7, with grouped heads and unequal keys and values.
inline ModelSpec hybrid_spec(int64_t head_size) {
  ModelSpec spec = awkward_spec(4, 1, 2 * head_size);
  spec.mixers = {"gated_deltanet", "rwkv7", "gdn2", "rwkv7"};
  spec.mixer_sizes = {{"model.gated_deltanet.key_size", head_size},
                      {"model.gated_deltanet.value_size", 2 * head_size},
                      {"model.gated_deltanet.value_heads", 4},
                      {"model.gdn2.value_size", head_size},
                      {"model.gdn2.value_heads", 2}};
  return resolve_mixers(spec);
}

// Attention whose heads share one of keys and values, and then RWKV-7.
inline ModelSpec attention_hybrid(int64_t layers, int64_t heads, int64_t head_size) {
  ModelSpec spec = awkward_spec(layers, heads, head_size);
  spec.mixers = {"attention", "rwkv7"};
  spec.mixer_sizes[size_key("attention", "kv_heads")] = 1;
  return resolve_mixers(spec);
}

inline ModelSpec awkward_gpt2(int64_t layers, int64_t heads, int64_t head_size, int64_t positions) {
  ModelSpec spec = awkward_spec(layers, heads, head_size);
  spec.architecture = kGpt2Architecture;
  spec.mixers = {"attention"};
  spec.positions = positions;
  return resolve_mixers(spec);
}

}  // namespace rwkvtrain::test
