#pragma once

#include <functional>

#include "model/ops/counting_backend.h"
#include "model/parameters/store.h"
#include "model/tensor/stack.h"

namespace rwkvtrain {

// Runs `passes` on a backend that only counts memory. Then reserves the workspace that they need on
// the weights' real backend, and returns a region there that is large enough for their stack.
inline Buffer allocate_by_dry_run(const WeightStore& weights,
                                  const std::function<void(const WeightStore&, Stack&)>& passes) {
  Backend& backend = weights.backend();
  CountingBackend counter(backend.info());
  const std::unique_ptr<WeightStore> stand_in = weights.make_like(counter);
  const Buffer boundless = counter.allocate(DType::U8, 1, int64_t{1} << 60);
  Stack stack(boundless);
  passes(*stand_in, stack);
  Buffer region = backend.allocate(DType::U8, 1, stack.peak());
  backend.reserve_workspace(counter.workspace_bytes());
  return region;
}

}  // namespace rwkvtrain
