#pragma once

#include <optional>

#include "trainer/optim/settings.h"
#include "trainer/step/batch_runner.h"

namespace rwkvtrain {

struct PlanRequest {
  int64_t batch = 1;  // the sequences of one rank
  int64_t context = 1;
  std::optional<int64_t> micro_batch;  // unset is "auto"; more than the batch means the batch
  std::optional<bool> recompute;       // unset is "auto"
  Purpose purpose = Purpose::Training;
  int ranks = 1;
  OptionalBuffers optional_buffers;
  OptimizerKind optimizer = OptimizerKind::AdamW;
};

// All that a run allocates on the device, in bytes. With several ranks, the one that needs most.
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

// Chooses what the request leaves to "auto": the fewest micro-batches, and recompute only where it
// is needed to fit or is faster. When nothing fits, returns the smallest plan that is allowed.
MemoryPlan plan_memory(const DeviceInfo& device, const LanguageModel& model,
                       const PlanRequest& request);

bool fits(const MemoryPlan& plan, const DeviceInfo& device);

// Unless the plan fits, throws an InputError that says how much is needed and what to change.
void require_fit(const MemoryPlan& plan, const DeviceInfo& device, Purpose purpose);

// The same for generating, which needs the weights and a Decoder.
void require_decoding_fit(const DeviceInfo& device, const LanguageModel& model);

}  // namespace rwkvtrain
