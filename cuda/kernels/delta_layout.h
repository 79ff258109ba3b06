#pragma once

#include "cuda/recurrence_layout.h"

// The workspace of the portable delta rule. See cuda/layout.h.

namespace rwkvtrain::cuda {

// Partial sums of the delta rule's parameter gradients.
struct DeltaSums {
  int64_t strips;
  float* dt_bias;  // [strips, gate_width]
  float* a_log;    // [strips, rates]

  DeltaSums() = default;
  DeltaSums(const Sequences& sequences, const DeltaHeads& heads, WorkspaceAllocator& allocator)
      : strips(ceil_div(sequences.rows(), kHeadStripRows)),
        dt_bias(allocator.take<float>(strips * heads.gate_width())),
        a_log(allocator.take<float>(strips * heads.rates())) {}
};

struct PortableDeltaLayout : RecurrenceLayout {
  DeltaSums sums;

  PortableDeltaLayout(const Sequences& sequences, const DeltaHeads& heads, void* saved,
                      void* workspace)
      : RecurrenceLayout(
            {sequences.count, sequences.time, heads.value_heads, heads.key_size, heads.value_size},
            saved, workspace) {
    WorkspaceAllocator scratch(workspace);
    scratch.take<char>(backward_bytes);
    sums = {sequences, heads, scratch};
    backward_bytes = scratch.bytes();
  }
};

}  // namespace rwkvtrain::cuda
