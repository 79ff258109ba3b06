#pragma once

#include "base/require.h"
#include "cuda/backend.h"
#include "cuda/runtime/kernel_table.h"

namespace rwkvtrain::cuda {

// Looks operations up in the kernel table, for one card, precision and value of run.kernels.
class KernelChoice final : public WorkspaceSizes {
 public:
  KernelChoice(Card card, DType dtype, KernelFamily newest);

  // Calls use(row) with the row that runs `op`.
  template <class Operation, class Use>
  void with_kernel(const Operation& op, const Use& use) const {
    const bool found = any_candidate<Operation>(KernelTable(), [&](auto row) {
      if (!row.supports(op)) return false;
      use(row);
      return true;
    });
    require(found, "no kernel runs this operation in this precision");
  }

  int64_t wkv7_saved_bytes(const Wkv7Shape& shape) const override;
  int64_t delta_saved_bytes(const Sequences& sequences, const DeltaHeads& heads) const override;
  int64_t workspace_bytes(const Op& op) const override;
  int64_t library_bytes() const override;
  std::string kernels(const Op& op) const override;

 private:
  // Calls accept(row), in the table's order and until it returns true, for each row that runs this
  // kind of operation and that the card, the precision and run.kernels allow.
  template <class Operation, class Accept, class... Rows>
  bool any_candidate(std::tuple<Rows...> /*table*/, const Accept& accept) const {
    static_assert((Rows::template kRuns<Operation> || ...),
                  "this operation needs a row in cuda/runtime/kernel_table.h");
    return (offer<Operation, Rows>(accept) || ...);
  }

  template <class Operation, class Row, class Accept>
  bool offer(const Accept& accept) const {
    if constexpr (Row::template kRuns<Operation>) {
      return Row::kFamily <= newest_ && card_.runs(Row::kFamily) && Row::takes(dtype_) &&
             accept(Row());
    } else {
      return false;
    }
  }

  template <class Operation>
  KernelMemory memory(const Operation& op) const;
  template <class Operation>
  std::string describe_choice(const Operation& op) const;

  Card card_;
  DType dtype_;
  KernelFamily newest_;
};

}  // namespace rwkvtrain::cuda
