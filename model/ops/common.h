#pragma once

#include <cstdint>

#include "model/tensor/tensor.h"

// Conventions of every operation: activations have the backend's type; vectors of parameters,
// parameter gradients, statistics and states have its wide type, which is fp32, or fp64 on an fp64
// backend. A backward adds to parameter gradients, and overwrites activation gradients unless a
// comment says otherwise.

namespace rwkvtrain {

// A parameter and its gradient. The gradient is absent when the parameter is frozen or the model
// only evaluates. Every backward operation accepts that, and its other results keep the same bits.
struct Trainable {
  Tensor value;
  Tensor gradient;
};

// How the rows of an activation form sequences: row = sequence * time + position.
struct Sequences {
  int64_t count = 0;
  int64_t time = 0;
  Tensor resets;  // optional, U8, one a row: the state is zero just before a marked row

  int64_t rows() const { return count * time; }
};

}  // namespace rwkvtrain
