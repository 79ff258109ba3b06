#include "trainer/config/device.h"

#include <optional>

#include "base/errors.h"
#include "base/parallel.h"
#include "cuda/backend.h"
#include "model/cpu/backend.h"
#include "model/language_model.h"
#include "model/ops/counting_backend.h"
#include "model/parameters/weights.h"

namespace rwkvtrain {
namespace {

struct ChosenDevice {
  std::optional<cuda::Card> card;  // none for the CPU
  DType dtype = DType::F32;
  cuda::KernelFamily family = cuda::kNewestKernels;
  bool fp8 = false;
};

std::optional<cuda::Card> choose_card(const std::string& device) {
  if (device == "cpu") return {};
  if (device != "auto" && device != "cuda") {
    throw InputError("run.device is '{}'; choose auto, cpu or cuda", device);
  }
  const cuda::CardSearch search = cuda::find_card();
  if (search.card || (device == "auto" && !search.hardware_present)) return search.card;
  throw InputError("{}. To use the CPU instead, set run.device=cpu", search.problem);
}

DType choose_dtype(const std::string& precision, const std::optional<cuda::Card>& card) {
  const bool has_bf16 = card && card->has_bf16();
  if (precision == "auto") return has_bf16 ? DType::BF16 : DType::F32;
  if (precision == "fp32") return DType::F32;
  if (precision != "bf16" && precision != "fp8") {
    throw InputError("run.precision is '{}'; choose auto, fp32, bf16 or fp8", precision);
  }
  if (has_bf16 && (precision == "bf16" || card->has_fp8())) return DType::BF16;
  throw InputError(
      "run.precision is {}, which needs a GPU of compute capability {} or more, but {}. Set "
      "run.precision to {} or auto",
      precision, precision == "fp8" ? "8.9" : "8.0",
      card ? formatted("{} has {:.1f}", card->name, card->capability / 10.0)
           : "this run is on the CPU",
      has_bf16 ? "bf16" : "fp32");
}

cuda::KernelFamily choose_family(const std::string& kernels) {
  // The sm90 kernels have yet to pass racecheck on a card, so they run only when asked for.
  if (kernels == "auto" || kernels == "sm80") return cuda::KernelFamily::Sm80;
  if (kernels == "portable") return cuda::KernelFamily::Portable;
  if (kernels == "sm90") return cuda::KernelFamily::Sm90;
  throw InputError("run.kernels is '{}'; choose auto, portable, sm80 or sm90", kernels);
}

ChosenDevice choose(const DeviceRequest& request, const std::string& card_name) {
  const auto card = card_name.empty() ? choose_card(request.device) : cuda::card_named(card_name);
  return {card, choose_dtype(request.precision, card), choose_family(request.kernels),
          request.precision == "fp8"};
}

}  // namespace

std::unique_ptr<Backend> open_backend(const DeviceRequest& request) {
  const auto [card, dtype, family, fp8] = choose(request, "");
  return card ? cuda::make_backend(*card, dtype, family, fp8) : cpu::make_backend(dtype);
}

DeviceInfo describe_device(const DeviceRequest& request, const std::string& card_name) {
  const auto [card, dtype, family, fp8] = choose(request, card_name);
  return card ? cuda::describe_device(*card, dtype, family, fp8) : cpu::describe_device(dtype);
}

std::string describe_kernels(const DeviceInfo& device, const ModelSpec& spec) {
  CountingBackend backend(device);
  std::string text;
  backend.intercept([&](const Op& op, const auto& /*execute*/) {
    const std::string kernels = device.workspace_sizes->kernels(op);
    if (text.find(kernels) == std::string::npos) text += (text.empty() ? "" : "; ") + kernels;
  });
  const LanguageModel model(spec);
  const Weights weights(backend, model.parameters(), Purpose::Evaluation);
  Stack stack(backend.allocate(DType::U8, 1, int64_t{1} << 46));
  const Tensor tokens = stack.push(DType::I32, 1, 1);
  model.evaluate({weights, stack, {1, 1}}, tokens,
                 NextTokenLoss(tokens, stack.push(DType::F32, 1, 1)));
  return text;
}

std::string summarize(const DeviceInfo& device, const ModelSpec& spec) {
  return formatted("{}, {}, {}{}", device.name, device.precision(), describe_kernels(device, spec),
                   device.is_gpu ? "" : formatted(", {} threads", thread_count()));
}

}  // namespace rwkvtrain
