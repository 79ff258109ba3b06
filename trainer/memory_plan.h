#pragma once

#include <optional>

#include "trainer/batch_runner.h"
#include "trainer/optim/settings.h"

namespace rwkvtrain {

struct PlanRequest {
  int64_t batch = 1;  // one rank's share
  int64_t context = 1;
  std::optional<int64_t> micro_batch;  // unset is "auto"; more than the batch means the batch
  std::optional<bool> recompute;       // likewise
  Purpose purpose = Purpose::Training;
  int ranks = 1;
  Extras extras;
  OptimizerKind optimizer = OptimizerKind::AdamW;
};

// All that we allocate on the device, in bytes: of several ranks, on the one that owns most.
struct MemoryPlan {
  PassShape shape;
  int ranks = 1;
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;
  int64_t carried_state = 0;
  int64_t activations = 0;
  int64_t workspaces = 0;  // and the small buffers for tokens and losses

  int64_t saved = 0;  // what a save copies to host memory; not a part of the total

  int64_t total() const {
    return weights + gradients + optimizer + carried_state + activations + workspaces;
  }
};

// Settles what the request leaves open: recompute only where it is needed for speed or to fit, and
// the fewest micro-batches. When nothing fits, returns the smallest plan that the request allows.
MemoryPlan plan_memory(const DeviceInfo& device, const LanguageModel& model,
                       const PlanRequest& request);

bool fits(const MemoryPlan& plan, const DeviceInfo& device);

// Throws an InputError that gives the need, what there is, and what to change.
void require_fit(const MemoryPlan& plan, const DeviceInfo& device, Purpose purpose);

// The same for the weights and a Decoder.
void require_decoding_fit(const DeviceInfo& device, const LanguageModel& model);

}  // namespace rwkvtrain
