#include "trainer/step/memory_plan.h"

#include <algorithm>

#include "base/errors.h"
#include "model/ops/counting_backend.h"
#include "trainer/step/learner.h"

namespace rwkvtrain {
namespace {

// With fewer tokens in a pass a GPU is partly idle, which costs more than recomputing.
constexpr int64_t kTokensToFillGpu = 2048;
// A CPU runs no faster with more tokens in a pass, and shares its memory with other programs.
constexpr int64_t kTokensToFillCpu = 8192;

// The rank that needs most memory. Ranks differ in their master copies and optimizer state.
int fullest_rank(const DeviceInfo& device, const ParameterTable& table,
                 const PlanRequest& request) {
  const DType wide = wide_type(device.dtype);
  const Sharding sharding(table, {0, request.ranks});
  std::vector<int64_t> bytes(request.ranks);
  for (const Parameter& parameter : table) {
    if (!parameter.trains) continue;
    const int64_t master_copy =
        stored_type(parameter.storage, device.dtype) == wide ? 0 : size_of(wide);
    const Range range = table.padded_range(parameter);
    bytes[sharding.segment_of(range).owner] +=
        range.size * (master_copy + state_bytes_per_value(request.optimizer, parameter, wide));
  }
  return static_cast<int>(std::ranges::max_element(bytes) - bytes.begin());
}

MemoryPlan measure(const DeviceInfo& device, const LanguageModel& model, const PassShape& shape,
                   const PlanRequest& request) {
  const Purpose purpose = request.purpose;
  CountingBackend counter(device);
  MemoryPlan plan{shape, request.ranks};
  const auto count = [&](const Weights& weights, const BatchRunner& runner) {
    plan.weights = weights.weight_bytes();
    plan.gradients = weights.gradients().bytes();
    if (runner.carried()) plan.carried_state = runner.carried()->bytes();
    plan.activations = runner.activation_bytes();
  };
  if (purpose == Purpose::Training) {
    const int fullest = fullest_rank(device, model.parameters(), request);
    Learner learner(counter, model, shape, RankGroup({fullest, request.ranks}), request.optimizer);
    count(learner.weights(), learner.runner());
    for (const Slot& slot : learner.optimizer().slots()) {
      plan.optimizer += slot.values.buffer.bytes();
    }
    const PackedLayout owned(learner.weights().sharding().own_ranges());
    plan.saved = owned.size() * size_of(counter.wide_dtype()) + plan.optimizer + plan.carried_state;
  } else {
    const Weights weights(counter, model.parameters(), purpose);
    count(weights, BatchRunner(model, weights, shape));
  }
  plan.workspaces = counter.peak_bytes() - plan.total();
  return plan;
}

// The plan with the fewest micro-batches that fits, or else the one with single sequences.
MemoryPlan choose_micro_batch(const DeviceInfo& device, const LanguageModel& model,
                              const PlanRequest& request, bool recompute) {
  const auto with = [&](int64_t micro_batch) {
    return measure(device, model,
                   {micro_batch, request.context, recompute, request.optional_buffers}, request);
  };
  if (request.micro_batch) return with(std::min(*request.micro_batch, request.batch));

  const int64_t most_tokens = device.is_gpu ? kMaxTokensInPass : kTokensToFillCpu;
  int64_t low = 1;
  int64_t high = std::clamp<int64_t>(most_tokens / request.context, 1, request.batch);
  while (low < high) {
    const int64_t middle = (low + high + 1) / 2;
    if (fits(with(middle), device)) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  // Micro-batches of equal size need the same number of passes, and less memory.
  return with(ceil_div(request.batch, ceil_div(request.batch, low)));
}

}  // namespace

MemoryPlan plan_memory(const DeviceInfo& device, const LanguageModel& model,
                       const PlanRequest& request) {
  const int64_t sequences = std::min(request.micro_batch.value_or(1), request.batch);
  if (request.context > kMaxTokensInPass / sequences) {
    throw InputError(
        "one forward takes at most {} tokens, but {} x {} were asked for. Lower train.micro_batch "
        "or data.context",
        with_commas(kMaxTokensInPass), sequences, request.context);
  }
  if (request.recompute || request.purpose == Purpose::Evaluation) {
    return choose_micro_batch(device, model, request, request.recompute.value_or(false));
  }
  const MemoryPlan plain = choose_micro_batch(device, model, request, false);
  const bool fills_device =
      !device.is_gpu || plain.shape.micro_batch * request.context >= kTokensToFillGpu;
  if (fits(plain, device) && fills_device) return plain;
  const MemoryPlan recomputed = choose_micro_batch(device, model, request, true);
  const bool gains = recomputed.shape.micro_batch >= 2 * plain.shape.micro_batch;
  return fits(plain, device) && !gains ? plain : recomputed;
}

bool fits(const MemoryPlan& plan, const DeviceInfo& device) {
  return plan.total() <= device.memory_bytes;
}

void require_fit(const MemoryPlan& plan, const DeviceInfo& device, Purpose purpose) {
  if (fits(plan, device)) return;
  const bool training = purpose == Purpose::Training;
  const int64_t for_model = plan.weights + plan.gradients + plan.optimizer;
  std::string remedy = training ? "Lower data.context" : "Lower --context";
  if (for_model > device.memory_bytes) {
    remedy =
        formatted("The model alone takes {}: choose a smaller one, or a device with more memory{}",
                  human_bytes(for_model), training && device.is_gpu ? ", or more GPUs" : "");
  } else if (for_model + plan.carried_state > device.memory_bytes) {
    remedy = "Lower train.batch, since train.carry_state keeps a state for each sequence";
  } else if (training && plan.shape.micro_batch > 1) {
    remedy = "Lower train.micro_batch, or set it to auto";
  } else if (training && !plan.shape.recompute) {
    remedy = "Set train.recompute to block or auto, or lower data.context";
  }
  throw InputError(
      "not enough memory: a micro-batch of {} x {} tokens{} needs {}, and {} has {} free. {}",
      plan.shape.micro_batch, plan.shape.context, plan.shape.recompute ? " with recompute" : "",
      human_bytes(plan.total()), device.name, human_bytes(device.memory_bytes), remedy);
}

void require_decoding_fit(const DeviceInfo& device, const LanguageModel& model) {
  CountingBackend counter(device);
  const Weights weights(counter, model.parameters(), Purpose::Evaluation);
  const Decoder decoder(model, weights);
  if (counter.peak_bytes() <= device.memory_bytes) return;
  throw InputError(
      "not enough memory: the model needs {} to generate, and {} has {} free. Choose a smaller "
      "one, or a device with more memory",
      human_bytes(counter.peak_bytes()), device.name, human_bytes(device.memory_bytes));
}

}  // namespace rwkvtrain
