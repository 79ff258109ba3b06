#include "cuda/sm80/fp8_plan.h"

#include <algorithm>

#include "cuda/layout.h"

namespace rwkvtrain::cuda {
namespace {

constexpr int64_t kAlignment = 16;  // what cuBLASLt asks of fp8 matrices

// The number of rows plays no part, so that a smaller batch never needs more memory.
bool takes_fp8(const Product& product) {
  const auto aligned = [](const Tensor& tensor) {
    return tensor.cols % kAlignment == 0 && tensor.stride == tensor.cols;
  };
  const auto castable = [&](const Factor& factor) {
    return factor.format == FactorFormat::Plain && aligned(factor.stored);
  };
  return product.allows_fp8 && product.batch == 1 && aligned(product.out) && castable(product.a) &&
         castable(product.b);
}

}  // namespace

bool Fp8Plan::applies_to(const Matmul& op) {
  return std::any_of(op.products.begin(), op.products.end(), takes_fp8);
}

Fp8Plan::Fp8Plan(const Matmul& op, void* workspace) : products(op) {
  // Without a workspace the plan only counts bytes. It still needs a base address that is not null,
  // since null marks an absent tensor.
  WorkspaceAllocator allocator(workspace != nullptr ? workspace : this);
  const int64_t most_scales = 2 * std::ssize(op.products);
  const Tensor scales(allocator.take<float>(kFp8ScaleStride * most_scales), DType::F32, most_scales,
                      kFp8ScaleStride);
  unmeasured_scales = scales;

  // Returns the factor's fp8 copy, which is stored so that it needs no transposing.
  const auto narrow = [&](const Factor& factor) {
    const Tensor& source = factor.stored;
    auto operand = std::find_if(operands.begin(), operands.end(), [&](const Operand& other) {
      return other.source.data == source.data && other.source.rows == source.rows;
    });
    if (operand == operands.end()) {
      const bool measured = static_cast<bool>(factor.fp8_scale);
      const Tensor scale = measured ? factor.fp8_scale : scales.row_range(std::ssize(operands), 1);
      operand = operands.insert(operand, {source, scale, measured});
    }
    Tensor& copy = factor.transposed ? operand->transposed : operand->plain;
    const int64_t cols = round_up(factor.cols(), kAlignment);
    if (!copy) copy = {allocator.take<char>(factor.rows() * cols), DType::U8, factor.rows(), cols};
    Factor result(copy);
    result.format = FactorFormat::Fp8E4M3;
    result.fp8_scale = operand->scale;
    return result;
  };
  for (Product& product : products.products) {
    if (!takes_fp8(product)) continue;
    product.a = narrow(product.a);
    product.b = transposed(narrow(transposed(product.b)));
  }
  bytes = allocator.bytes();
}

}  // namespace rwkvtrain::cuda
