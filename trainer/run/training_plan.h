#pragma once

#include <optional>
#include <string>

#include "trainer/config/config.h"
#include "trainer/dist/rank_group.h"
#include "trainer/step/memory_plan.h"

namespace rwkvtrain {

// The memory plan's request for one rank, when the config runs on `ranks` ranks.
PlanRequest plan_request(const Config& config, int ranks = 1);

// The size of a checkpoint's weights and optimizer state.
int64_t checkpoint_bytes(const LanguageModel& model, OptimizerKind optimizer);

// The device with the memory that one rank may use: a GPU's less NCCL's buffers, or the rank's
// share of the host's.
DeviceInfo room_for_rank(DeviceInfo device, int ranks, int ranks_on_machine);

// plan_memory for a run that saves: on the CPU, the snapshot takes from the same memory. What
// the request leaves to `auto` follows `earlier` if that fits.
MemoryPlan plan_training(const DeviceInfo& device, const LanguageModel& model,
                         const PlanRequest& request, const std::optional<PassShape>& earlier = {});

// require_fit for a run that saves: on the CPU, the checkpoint's snapshot must fit too.
void require_training_fit(const MemoryPlan& plan, const DeviceInfo& device);

// Throws InputError where `auto` has led the ranks to different kinds of device or precisions.
void require_same_device(RankGroup& group, const DeviceInfo& device);

// Returns one plan for all ranks, whose free memory may differ: the smallest of their
// micro-batches, with recompute if any rank chose it.
MemoryPlan agree_on_plan(RankGroup& group, const DeviceInfo& device, const LanguageModel& model,
                         PlanRequest request, const MemoryPlan& own);

// "16 x 512 tokens a step, in 2 micro-batches of 8, with recompute"
std::string describe_step(int64_t batch, const MemoryPlan& plan);

}  // namespace rwkvtrain
