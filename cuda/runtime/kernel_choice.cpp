#include "cuda/runtime/kernel_choice.h"

#include "cuda/kernels/attention_layout.h"
#include "cuda/kernels/bias_layout.h"
#include "cuda/kernels/convolution_layout.h"
#include "cuda/kernels/gated_norm_layout.h"
#include "cuda/kernels/norm_layout.h"
#include "cuda/recurrence_layout.h"
#include "cuda/sm80/delta_layout.h"
#include "cuda/sm80/fp8_plan.h"
#include "model/core/text.h"

namespace rwkvtrain::cuda {

KernelChoice::KernelChoice(const Card& card, DType dtype, KernelFamily family)
    : dtype_(dtype),
      tensor_cores_(dtype == DType::BF16 && card.has_bf16() && family != KernelFamily::Portable) {}

bool KernelChoice::chunked_recurrence(int64_t head_size) const {
  return tensor_cores_ && head_size == ChunkedWkv7Layout::kSize;
}

bool KernelChoice::chunked_delta(const DeltaHeads& heads) const {
  return tensor_cores_ && ChunkedDeltaLayout::supports(heads);
}

bool KernelChoice::tiled_attention(int64_t head_size) const {
  return tensor_cores_ && (head_size == 64 || head_size == 128);
}

int64_t KernelChoice::wkv7_saved_bytes(const Wkv7Shape& shape) const {
  return chunked_recurrence(shape.head_size)
             ? ChunkedWkv7Layout(shape, nullptr, nullptr).saved_bytes
             : PortableWkv7Layout(shape, nullptr, nullptr).saved_bytes;
}

int64_t KernelChoice::delta_saved_bytes(const Sequences& sequences, const DeltaHeads& heads) const {
  return chunked_delta(heads) ? ChunkedDeltaLayout(sequences, heads, nullptr, nullptr).saved_bytes
                              : PortableDeltaLayout(sequences, heads, nullptr, nullptr).saved_bytes;
}

int64_t KernelChoice::workspace_bytes(const Op& op) const {
  if (const auto* matmul = std::get_if<Matmul>(&op)) return Fp8Plan(*matmul, nullptr).bytes;
  if (const auto* forward = std::get_if<Wkv7Forward>(&op)) {
    const Wkv7Shape shape = forward->wkv.shape();
    return chunked_recurrence(shape.head_size)
               ? 0
               : PortableWkv7Layout(shape, nullptr, nullptr).forward_bytes;
  }
  if (const auto* backward = std::get_if<Wkv7Backward>(&op)) {
    const Wkv7Shape shape = backward->wkv.shape();
    return chunked_recurrence(shape.head_size)
               ? ChunkedWkv7Layout(shape, nullptr, nullptr).backward_bytes
               : PortableWkv7Layout(shape, nullptr, nullptr).backward_bytes;
  }
  if (const auto* forward = std::get_if<AttentionForward>(&op)) {
    return AttentionDecodeLayout::serves(*forward) ? AttentionDecodeLayout(*forward, nullptr).bytes
                                                   : 0;
  }
  if (const auto* backward = std::get_if<AttentionBackward>(&op)) {
    return AttentionBackwardLayout(backward->attention, nullptr).bytes;
  }
  if (const auto* backward = std::get_if<BiasBackward>(&op)) {
    return BiasBackwardLayout(*backward, nullptr).bytes;
  }
  if (const auto* forward = std::get_if<DeltaForward>(&op)) {
    const DeltaRule& rule = forward->rule;
    return chunked_delta(rule.heads)
               ? 0
               : PortableDeltaLayout(rule.sequences, rule.heads, nullptr, nullptr).forward_bytes;
  }
  if (const auto* backward = std::get_if<DeltaBackward>(&op)) {
    const DeltaRule& rule = backward->rule;
    return chunked_delta(rule.heads)
               ? ChunkedDeltaLayout(rule.sequences, rule.heads, nullptr, nullptr).backward_bytes
               : PortableDeltaLayout(rule.sequences, rule.heads, nullptr, nullptr).backward_bytes;
  }
  if (const auto* backward = std::get_if<ConvolutionBackward>(&op)) {
    return ConvolutionLayout(backward->convolution).bytes;
  }
  if (const auto* backward = std::get_if<GatedNormBackward>(&op)) {
    return GatedNormLayout(backward->norm, nullptr).bytes;
  }
  if (const auto* backward = std::get_if<NormBackward>(&op)) {
    return NormBackwardLayout(backward->norm, nullptr).bytes;
  }
  const bool sums =
      std::holds_alternative<SumOfSquares>(op) || std::holds_alternative<MuonDirection>(op);
  return sums ? kSumOfSquaresBlocks * size_of(DType::F64) : 0;
}

int64_t KernelChoice::library_bytes() const {
  return kBlasWorkspaceBytes * (dtype_ == DType::BF16 ? kMatmulStreams : 1);
}

std::string KernelChoice::kernels(const Op& op) const {
  if (const auto* attention = std::get_if<AttentionForward>(&op)) {
    if (tiled_attention(attention->attention.head_size)) return "sm80 kernels: tiled attention";
    return concat("portable kernels: attention",
                  tensor_cores_ ? " (the tensor-core one needs model.head_size 64 or 128)" : "");
  }
  if (const auto* delta = std::get_if<DeltaForward>(&op)) {
    if (chunked_delta(delta->rule.heads)) return "sm80 kernels: chunked tensor-core delta rule";
    return concat(
        "portable kernels: token-by-token delta rule",
        tensor_cores_ ? " (the tensor-core one needs key and value sizes of 32, 64 or 128)" : "");
  }
  const auto* forward = std::get_if<Wkv7Forward>(&op);
  if (forward == nullptr) return "";
  if (chunked_recurrence(forward->wkv.head_size))
    return "sm80 kernels: chunked tensor-core recurrence";
  return concat("portable kernels: token-by-token recurrence",
                tensor_cores_ ? " (the tensor-core one needs model.head_size 64)" : "");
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
