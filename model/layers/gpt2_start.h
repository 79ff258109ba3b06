#pragma once

#include <cmath>

#include "model/parameters/table.h"
#include "model/spec.h"

// GPT-2's initial matrices.

namespace rwkvtrain {

constexpr double kGpt2Deviation = 0.02;

inline Initializer gpt2_start() { return Initializer::normal(kGpt2Deviation); }

// For those that add to the residual stream, whose variance then does not grow with the depth.
inline Initializer gpt2_residual_start(const ModelSpec& spec) {
  return Initializer::normal(kGpt2Deviation / std::sqrt(2 * spec.layers));
}

}  // namespace rwkvtrain
