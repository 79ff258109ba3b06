#pragma once

#include <functional>

#include "model/core/stack.h"
#include "model/ops/counting_backend.h"
#include "model/parameters/weights.h"

namespace rwkvtrain {

// Runs `passes` with stand-ins that only count, and then takes the workspace that they need and
// returns a region for their stack.
inline Buffer allocate_for(const Weights& weights,
                           const std::function<void(const Weights&, Stack&)>& passes) {
  Backend& backend = weights.backend();
  CountingBackend counter(backend.info());
  const Weights stand_in(counter, weights.table(),
                         weights.gradients() ? Purpose::Training : Purpose::Evaluation);
  const Buffer boundless = counter.allocate(DType::U8, 1, int64_t{1} << 60);
  Stack stack(boundless);
  passes(stand_in, stack);
  Buffer region = backend.allocate(DType::U8, 1, stack.peak());
  backend.reserve_workspace(counter.workspace_bytes());
  return region;
}

}  // namespace rwkvtrain
