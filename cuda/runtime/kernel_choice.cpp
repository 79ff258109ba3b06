#include "cuda/runtime/kernel_choice.h"

#include <string_view>
#include <utility>

#include "base/text.h"

namespace rwkvtrain::cuda {

KernelChoice::KernelChoice(Card card, DType dtype, KernelFamily newest)
    : card_(std::move(card)), dtype_(dtype), newest_(newest) {}

template <class Operation>
KernelMemory KernelChoice::memory(const Operation& op) const {
  KernelMemory needed;
  with_kernel(op, [&](auto row) { needed = row.memory(op); });
  return needed;
}

// The chosen row's name, and what the last faster row that was passed over needs.
template <class Operation>
std::string KernelChoice::describe_choice(const Operation& op) const {
  std::string name;
  std::string_view unmet;
  any_candidate<Operation>(KernelTable(), [&](auto row) {
    if (!row.supports(op)) {
      unmet = row.kNeeds;
      return false;
    }
    name = row.kName;
    return true;
  });
  return unmet.empty() ? name : formatted("{} (the tensor-core one needs {})", name, unmet);
}

// The model asks for these two before it has the operation's tensors. Rows read only the sizes.

int64_t KernelChoice::wkv7_saved_bytes(const Wkv7Shape& shape) const {
  Wkv7 wkv{.sequences = {shape.sequences, shape.time}, .head_size = shape.head_size};
  wkv.in.r.cols = shape.heads * shape.head_size;
  return memory(Wkv7Forward{wkv}).saved_bytes;
}

int64_t KernelChoice::delta_saved_bytes(const Sequences& sequences, const DeltaHeads& heads) const {
  return memory(DeltaForward{{.sequences = sequences, .heads = heads}}).saved_bytes;
}

int64_t KernelChoice::workspace_bytes(const Op& op) const {
  return std::visit([this](const auto& each) { return this->memory(each).workspace_bytes; }, op);
}

int64_t KernelChoice::library_bytes() const {
  return kBlasWorkspaceBytes * (dtype_ == DType::BF16 ? kMatmulStreams : 1);
}

std::string KernelChoice::kernels(const Op& op) const {
  return std::visit([this](const auto& each) { return this->describe_choice(each); }, op);
}

DeviceInfo describe_device(const Card& card, DType dtype, KernelFamily family, bool fp8) {
  return {.name = card.name,
          .is_gpu = true,
          .dtype = dtype,
          .memory_bytes = card.memory_bytes,
          .workspace_sizes = std::make_shared<KernelChoice>(card, dtype, family),
          .fp8 = fp8};
}

}  // namespace rwkvtrain::cuda
