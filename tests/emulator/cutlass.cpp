// Plain loops in place of the kernels of cuda/sm90/cutlass, so that the code around them is tested.

#include <vector>

#include "cuda/kernels/fp8.cuh"
#include "cuda/runtime/blas.h"
#include "cuda/sm90/cutlass/products.h"
#include "cuda/sm90/cutlass/tile_orders.h"

namespace rwkvtrain::cuda {
namespace {

// Empty for a second attempt that is not needed.
std::vector<float> sums_of(const ProductOperands& product, bool b_is_transposed) {
  if (product.retry_if != nullptr && *product.retry_if == 0) return {};
  const auto factor = [](const void* data, int rows, int cols, const float* scale) {
    const bool is_fp8 = scale != nullptr;
    Factor made(Tensor(const_cast<void*>(data), is_fp8 ? DType::U8 : DType::BF16, rows, cols));
    made.format = is_fp8 ? FactorFormat::Fp8E4M3 : FactorFormat::Plain;
    made.fp8_scale = {const_cast<float*>(scale), DType::F32, 1, 1};
    return made;
  };
  std::vector<float> sums(int64_t{product.rows} * product.cols);
  make_bf16_matmul(nullptr)(
      Matmul{{{{sums.data(), DType::F32, product.rows, product.cols},
               factor(product.a, product.rows, product.depth, product.a_scale),
               b_is_transposed
                   ? transposed(factor(product.b, product.cols, product.depth, product.b_scale))
                   : factor(product.b, product.depth, product.cols, product.b_scale)}}});
  return sums;
}

void run_in_bf16(const SquaredRelu& op) {
  const auto* outputs = static_cast<const Bf16*>(op.forward_outputs);
  const std::vector<float> z = sums_of(op.product, outputs == nullptr);
  for (size_t i = 0; i < z.size(); ++i) {
    narrow(static_cast<Bf16*>(op.product.out) + i,
           z[i] * (outputs != nullptr ? 2 * sqrtf(widen(outputs[i])) : fmaxf(z[i], 0)));
  }
}

void run_in_fp8(const SquaredRelu& op) {
  const ProductOperands& product = op.product;
  DelayedScale& scale = *op.out_scale;
  const auto* outputs = static_cast<const uint8_t*>(op.forward_outputs);
  const std::vector<float> z = sums_of(product, true);
  for (size_t i = 0; i < z.size(); ++i) {
    const float value =
        z[i] * (outputs != nullptr
                    ? 2 * sqrtf(unpack_e4m3({outputs[i], 0}).at[0] * *op.forward_scale)
                    : fmaxf(z[i], 0));
    if (product.retry_if == nullptr) atomicMax(&scale.largest, __float_as_uint(fabsf(value)));
    const auto byte = static_cast<uint8_t>(
        pack_fp8_pair<FactorFormat::Fp8E4M3>(value * inverse_of_scale(scale.scale), 0));
    static_cast<uint8_t*>(product.out)[i] = byte;
    if (auto* other = static_cast<uint8_t*>(op.transposed_out)) {
      other[i % product.cols * op.transposed_stride + i / product.cols] = byte;
    }
  }
}

// Of the product `index` of the batch.
float symmetric_value(const SymmetricProducts& op, int64_t index, int64_t row, int64_t column) {
  const int64_t side = op.product.rows;
  const int64_t depth = op.product.depth;
  const auto at = [&](const void* factor, int64_t line, int64_t i) {
    const Fp16* matrix = static_cast<const Fp16*>(factor) + index * side * depth;
    return widen(matrix[op.depth_first ? i * side + line : line * depth + i]);
  };
  float total = 0;
  for (int64_t i = 0; i < depth; ++i)
    total += at(op.product.a, row, i) * at(op.product.b, column, i);
  total = op.scale * total + (row == column ? op.diagonal : 0);
  if (op.addend == nullptr) return total;
  const Fp16 addend = static_cast<const Fp16*>(op.addend)[(index * side + row) * side + column];
  return total + op.addend_scale * widen(addend);
}

void run_tile(const SymmetricProducts& op, int64_t index, TilePosition tile) {
  constexpr int64_t kTile = SymmetricProducts::kTileSide;
  const int64_t side = op.product.rows;
  Fp16* out = static_cast<Fp16*>(op.product.out) + index * side * side;
  for (int64_t i = 0; i < kTile * kTile; ++i) {
    const int64_t row = tile.row * kTile + i / kTile;
    const int64_t column = tile.column * kTile + i % kTile;
    if (row >= side || column >= side) continue;
    narrow(out + row * side + column, symmetric_value(op, index, row, column));
    if (tile.row != tile.column) out[column * side + row] = out[row * side + column];
  }
}

}  // namespace

void multiply(const SquaredRelu& op, CUstream_st* /*stream*/) {
  return op.product.a_scale != nullptr ? run_in_fp8(op) : run_in_bf16(op);
}

void multiply(const Exponentials& op, CUstream_st* /*stream*/) {
  const ProductOperands& product = op.product;
  const bool is_retry = product.retry_if != nullptr;
  const std::vector<float> z = sums_of(product, true);
  for (int64_t i = 0; i < std::ssize(z); ++i) {
    const int64_t row = i / product.cols;
    const int64_t column = i % product.cols;
    const float y = z[i] * kLog2E - (op.shifts[row] + (is_retry ? op.raises[row] : 0));
    narrow(static_cast<Bf16*>(product.out) + row * product.out_stride + column, exp2f(y));
    float2& summary = reinterpret_cast<float2*>(
        op.summaries)[column / Exponentials::kTileColumns * product.rows + row];
    if (column % Exponentials::kTileColumns == 0) summary = {0, -INFINITY};
    summary = {summary.x + exp2f(y), fmaxf(summary.y, y)};
    if (!is_retry && y > Exponentials::kLargestExponent) {
      op.raises[row] = fmaxf(op.raises[row], y);
      *op.needs_retry = 1;
    }
  }
}

void multiply(const SymmetricProducts& op, CUstream_st* /*stream*/) {
  const auto tiles = static_cast<int>(ceil_div(op.product.rows, SymmetricProducts::kTileSide));
  const int pairs = TriangleOrder(tiles, tiles, 0).pairs();
  for (int index = 0; index < op.product.batch; ++index) {
    for (int i = 0; i < 2 * pairs; ++i) run_tile(op, index, TriangleOrder::tile(i / 2, i % 2));
  }
}

}  // namespace rwkvtrain::cuda
