#pragma once

#include "cuda/backend.h"

namespace rwkvtrain::cuda {

// The one place that picks kernels from the card and the shape, and so knows their memory.
class KernelChoice final : public WorkspaceSizes {
 public:
  KernelChoice(const Card& card, DType dtype, KernelFamily family);

  bool chunked_recurrence(int64_t head_size) const;
  bool chunked_delta(const DeltaHeads& heads) const;
  bool tiled_attention(int64_t head_size) const;
  // Whether a pass is replayed as a CUDA graph. Its launches only cost time beside bf16 kernels.
  bool graphs() const { return dtype_ == DType::BF16; }

  int64_t wkv7_saved_bytes(const Wkv7Shape& shape) const override;
  int64_t delta_saved_bytes(const Sequences& sequences, const DeltaHeads& heads) const override;
  int64_t workspace_bytes(const Op& op) const override;
  int64_t library_bytes() const override;
  std::string kernels(const Op& op) const override;

 private:
  DType dtype_;
  bool tensor_cores_;
};

}  // namespace rwkvtrain::cuda
