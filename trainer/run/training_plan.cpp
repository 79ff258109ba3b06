#include "trainer/run/training_plan.h"

#include <algorithm>

#include "trainer/optim/optimizer.h"

#include "base/text.h"

namespace rwkvtrain {
namespace {

// An allowance of one part in so many. NCCL's buffers grow with the links, which large cards have
// most of, and it allocates them only when they are first used.
constexpr int64_t kNcclShare = 16;

DeviceInfo beside_snapshot(DeviceInfo device, const MemoryPlan& plan) {
  if (device.is_gpu) return device;
  device.name += ", beside the copy that a save needs,";
  device.memory_bytes = std::max<int64_t>(0, device.memory_bytes - plan.saved);
  return device;
}

}  // namespace

PlanRequest plan_request(const Config& config, int ranks) {
  PlanRequest request{.batch = config.train.batch / ranks,
                      .context = config.data.context,
                      .micro_batch = config.train.micro_batch,
                      .ranks = ranks};
  request.optional_buffers = {.resets = config.data.order == "packed",
                              .carried_rows = config.train.carry_state ? request.batch : 0,
                              .decoder = config.validation.sample.tokens.has_value()};
  request.optimizer = config.optimizer.kind();
  if (config.train.recompute != "auto") request.recompute = config.train.recompute == "block";
  return request;
}

int64_t checkpoint_bytes(const LanguageModel& model, OptimizerKind optimizer) {
  int64_t bytes = 0;
  for (const Parameter& parameter : model.parameters()) {
    const int64_t state = state_bytes_per_value(optimizer, parameter, DType::F32);
    bytes += model.parameters().padded_range(parameter).size * (size_of(DType::F32) + state);
  }
  return bytes;
}

DeviceInfo room_for_rank(DeviceInfo device, int ranks, int ranks_on_machine) {
  if (!device.is_gpu) {
    device.memory_bytes /= ranks_on_machine;
  } else if (ranks > 1) {
    device.memory_bytes -= device.memory_bytes / kNcclShare;
  }
  return device;
}

MemoryPlan plan_training(const DeviceInfo& device, const LanguageModel& model,
                         const PlanRequest& request, const std::optional<PassShape>& earlier) {
  const MemoryPlan first = plan_memory(device, model, request);
  const DeviceInfo room = beside_snapshot(device, first);
  if (earlier) {
    PlanRequest same = request;
    same.micro_batch = request.micro_batch.value_or(earlier->micro_batch);
    same.recompute = request.recompute.value_or(earlier->recompute);
    if (const MemoryPlan plan = plan_memory(room, model, same); fits(plan, room)) return plan;
  }
  return fits(first, room) ? first : plan_memory(room, model, request);
}

void require_training_fit(const MemoryPlan& plan, const DeviceInfo& device) {
  require_fit(plan, device, Purpose::Training);
  require_fit(plan, beside_snapshot(device, plan), Purpose::Training);
}

void require_same_device(RankGroup& group, const DeviceInfo& device) {
  group.require_same(
      {{"run.device", device.is_gpu ? "cuda" : "cpu"}, {"run.precision", device.precision()}},
      "Set it to a value that every machine offers");
}

MemoryPlan agree_on_plan(RankGroup& group, const DeviceInfo& device, const LanguageModel& model,
                         PlanRequest request, const MemoryPlan& own) {
  const std::vector<double> sizes = group.all_gather(static_cast<double>(own.shape.micro_batch));
  request.micro_batch = static_cast<int64_t>(*std::min_element(sizes.begin(), sizes.end()));
  request.recompute = group.any(own.shape.recompute);
  const bool same =
      request.micro_batch == own.shape.micro_batch && request.recompute == own.shape.recompute;
  return same ? own : plan_memory(device, model, request);
}

std::string describe_step(int64_t batch, const MemoryPlan& plan) {
  const PassShape& shape = plan.shape;
  const int64_t passes = ceil_div(batch / plan.ranks, shape.micro_batch);
  return formatted(
      "{} x {} tokens a step, in {}{}{}", batch, shape.context,
      passes == 1 ? "one pass" : formatted("{} micro-batches of {}", passes, shape.micro_batch),
      plan.ranks > 1 ? formatted(" on each of {} ranks", plan.ranks) : "",
      shape.recompute ? ", with recompute" : ", without recompute");
}

}  // namespace rwkvtrain
