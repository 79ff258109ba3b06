#pragma once

#include "model/core/stack.h"
#include "model/layers/state.h"
#include "model/parameters/store.h"

namespace rwkvtrain {

// What every layer shares while one micro-batch goes through the model.
struct Pass {
  const WeightStore& weights;
  Stack& stack;
  Sequences sequences;
  CarriedState state;

  // For attention: each row's place in its document, as I32. The model numbers the rows, unless
  // they continue a cache, with which their positions then come.
  Tensor positions;
  const Cache* cache = nullptr;

  // Set by the model: the first RWKV layer's values, which every later one mixes in.
  Tensor v_first;
  Tensor d_v_first;
  bool fp8 = false;      // only ever in training
  Tensor weight_scales;  // in fp8: a row for each parameter

  // The blocks' large matrices take their gradients in place of what is there, and the model clears
  // the others. A pass must therefore use each of those matrices once.
  bool starts_gradients = false;

  Backend& backend() const { return weights.backend(); }
  void run(const Op& op) const { backend().run(op); }

  // An activation, with a row for each token.
  Tensor push(int64_t cols) const { return stack.push(backend().dtype(), sequences.rows(), cols); }

  // Room for fp8 scales, where they are needed.
  Tensor push_scales(int64_t count) const {
    return fp8 ? stack.push(DType::F32, count, kFp8ScaleStride) : Tensor();
  }

  // An activation whose fp8 scale is found only once.
  Factor push_factor(int64_t cols) const { return with_scale(push(cols), push_scales(1)); }
};

}  // namespace rwkvtrain
