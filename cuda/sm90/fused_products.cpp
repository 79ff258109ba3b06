#include "cuda/sm90/fused_products.h"

#include <algorithm>

#include "cuda/layout.h"
#include "cuda/sm80/fp8_plan.h"

namespace rwkvtrain::cuda {
namespace {

#ifdef RWKVTRAIN_LACKS_CUTLASS
constexpr bool kHasCutlass = false;
#else
constexpr bool kHasCutlass = true;
#endif

// What the bulk copies ask of a matrix.
bool has_aligned_rows(const Tensor& tensor, DType dtype = DType::BF16) {
  return tensor.dtype == dtype && tensor.stride % 8 == 0 &&
         reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0;
}

bool are_dense_and_aligned(std::initializer_list<Tensor> tensors, DType dtype = DType::BF16) {
  return std::ranges::all_of(tensors, [&](const Tensor& tensor) {
    return has_aligned_rows(tensor, dtype) && tensor.stride == tensor.cols;
  });
}

}  // namespace

bool can_fuse(const Product& product) {
  if (!kHasCutlass || !product.epilogue) return false;
  const Epilogue& epilogue = *product.epilogue;
  if (epilogue.function != Activation::SquaredRelu || product.addend || product.scale != 1 ||
      product.diagonal != 0) {
    return false;
  }
  if (Fp8Plan::applies_to(product)) return static_cast<bool>(epilogue.rounded);
  const bool backward = epilogue.is_backward();
  return !product.a.transposed && product.b.transposed != backward &&
         are_dense_and_aligned({product.a.stored, product.b.stored, product.out}) &&
         (!backward || are_dense_and_aligned({epilogue.forward_outputs}));
}

bool can_fuse(const Matmul& op) {
  bool fuses_any = false;
  for (const Product& product : op.products) {
    if (can_fuse(product)) {
      fuses_any = true;
    } else if (product.epilogue && product.epilogue->rounded) {
      return false;
    }
  }
  return fuses_any;
}

bool can_fuse(const HeadLoss& op) {
  const HeadProducts& head = op.head;
  return kHasCutlass && has_aligned_rows(head.logits) &&
         are_dense_and_aligned({head.x.stored, head.matrix.stored, head.d_x});
}

bool can_mirror(const Matmul& op) {
  return kHasCutlass && !op.products.empty() &&
         std::ranges::all_of(op.products, [](const Product& each) {
           return each.symmetric && !each.epilogue && each.a.transposed != each.b.transposed &&
                  are_dense_and_aligned({each.a.stored, each.b.stored, each.out,
                                         each.addend ? each.addend : each.out},
                                        DType::F16);
         });
}

int64_t fused_workspace_bytes(const Matmul& op) { return Fp8Plan(op, nullptr, true).bytes; }

int64_t fused_workspace_bytes(const HeadLoss& op) { return HeadLossLayout(op.head, nullptr).bytes; }

HeadLossLayout::HeadLossLayout(const HeadProducts& head, void* workspace)
    : tiles(ceil_div(head.logits.cols, Exponentials::kTileColumns)) {
  const int64_t rows = head.logits.rows;
  WorkspaceAllocator allocator(workspace);
  shifts = allocator.take<float>(rows);
  raises = allocator.take<float>(rows);
  needs_retry = allocator.take<unsigned>(1);
  summaries = allocator.take<float>(2 * tiles * rows);
  row_factors = allocator.take<float>(rows);
  rest = allocator.take<char>(head.x.fp8 ? Fp8HeadPlan(head, nullptr).bytes : head.d_x.bytes());
  bytes = allocator.bytes();
}

}  // namespace rwkvtrain::cuda
