#include "cuda/sm80/fp8.h"

#include <algorithm>

#include "cuda/kernels/fp8_scale.cuh"

namespace rwkvtrain::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kTile = 128;
constexpr int kMostOperands = 12;

struct Cast {
  const Bf16* source;
  float* scale;
  uint8_t *plain, *transposed;
  int rows, cols, padded_rows;
  int first_block;
};

// A kernel takes several operands, since weights are too small to be worth a launch each.
struct Casts {
  Cast at[kMostOperands];
  int count = 0;
  int blocks = 0;

  DEVICE const Cast& of_block(int block) const {
    int index = 0;
    while (index + 1 < count && at[index + 1].first_block <= block) ++index;
    return at[index];
  }
};

// Rounds to nearest even, and saturates. sm_89 has an instruction for it, but toolkits before CUDA
// 12.1 accept that instruction only for sm_90.
DEVICE uint32_t to_e4m3(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= (CUDART_VERSION >= 12010 ? 890 : 900)
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto round = [](float value) {
    if (value != value) return 0x7fU;
    const float magnitude = fminf(fabsf(value), kLargestFp8);
    const uint32_t bits = __float_as_uint(magnitude) - ((127 - 7) << 23);
    const uint32_t code = magnitude < 0x1p-6F ? static_cast<uint32_t>(rintf(magnitude * 512))
                                              : (bits + 0x7ffffU + ((bits >> 20) & 1)) >> 20;
    return code | (__float_as_uint(value) >> 24 & 0x80U);
  };
  return round(low) | round(high) << 8;
#endif
}

DEVICE void store_e4m3(uint8_t* target, const Vec8& x) {
  *reinterpret_cast<uint2*>(target) = {to_e4m3(x.at[0], x.at[1]) | to_e4m3(x.at[2], x.at[3]) << 16,
                                       to_e4m3(x.at[4], x.at[5]) | to_e4m3(x.at[6], x.at[7]) << 16};
}

// Finds each operand's largest magnitude. It reads from the end, which the producing kernel has
// just left in the L2 cache, and so leaves the beginning there for cast_kernel.
__global__ void __launch_bounds__(kThreads) measure_kernel(const Casts casts) {
  constexpr int kAtOnce = 8;
  const int block = casts.blocks - 1 - static_cast<int>(blockIdx.x);
  const Cast& cast = casts.of_block(block);
  const int64_t size = int64_t{cast.rows} * cast.cols;
  const int64_t start = int64_t{block - cast.first_block} * kTile * kTile + 8 * thread_index();
  Packed<Bf16> values[kAtOnce];
#pragma unroll
  for (int i = 0; i < kAtOnce; ++i) {
    const int64_t first = start + 8 * kThreads * i;
    values[i] = first < size ? fetch(cast.source + first) : Packed<Bf16>{};
  }
  Fp8Scale scale;
#pragma unroll
  for (const Packed<Bf16>& each : values) scale.observe(each.unpack());
  scale.merge_into(cast.scale);
}

// A thread takes 8 x 8 values and a warp 64 x 32, so that both copies are written in whole sectors
// with no shared memory.
__global__ void __launch_bounds__(kThreads) cast_kernel(const Casts casts) {
  const Cast& cast = casts.of_block(static_cast<int>(blockIdx.x));
  const int tile = static_cast<int>(blockIdx.x) - cast.first_block;
  const int tiles_across = (cast.cols + kTile - 1) / kTile;
  const int64_t row = tile / tiles_across * kTile + warp_index() / 4 * 64 + lane_index() / 4 * 8;
  const int64_t col = tile % tiles_across * kTile + warp_index() % 4 * 32 + lane_index() % 4 * 8;
  if (row >= cast.padded_rows || col >= cast.cols) return;
  Packed<Bf16> stored[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    stored[i] =
        row + i < cast.rows ? fetch(cast.source + (row + i) * cast.cols + col) : Packed<Bf16>{};
  }
  // An operand that is all zeros, as some weights start, has a scale of zero.
  const float inverse = 1 / fmaxf(*cast.scale, 1e-37F);
  Vec8 x[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    x[i] = stored[i].unpack() * inverse;
    if (cast.plain != nullptr && row + i < cast.rows) {
      store_e4m3(cast.plain + (row + i) * cast.cols + col, x[i]);
    }
  }
  if (cast.transposed == nullptr) return;
#pragma unroll
  for (int j = 0; j < 8; ++j) {
    store_e4m3(cast.transposed + (col + j) * cast.padded_rows + row,
               each([&](int i) { return x[i].at[j]; }));
  }
}

// Gives each operand a block for each tile of it.
void launch_over(void (*kernel)(Casts), const std::vector<Fp8Plan::Operand>& operands,
                 const Queue& queue) {
  Casts casts{};
  for (const Fp8Plan::Operand& each : operands) {
    const auto rows = static_cast<int>(each.source.rows);
    const auto cols = static_cast<int>(each.source.cols);
    casts.at[casts.count++] = {each.source.as<Bf16>(),
                               each.scale.as<float>(),
                               each.plain.as<uint8_t>(),
                               each.transposed.as<uint8_t>(),
                               rows,
                               cols,
                               each.transposed ? static_cast<int>(each.transposed.cols) : rows,
                               casts.blocks};
    casts.blocks += static_cast<int>(blocks_for(rows, kTile) * blocks_for(cols, kTile));
    if (casts.count < kMostOperands && &each != &operands.back()) continue;
    launch_kernel(kernel, casts.blocks, kThreads, 0, queue.stream, casts);
    casts = {};
  }
}

// `scales` must cover the scales of all the operands, since it is cleared first.
void find_scales(const std::vector<Fp8Plan::Operand>& operands, const Tensor& scales,
                 const Queue& queue) {
  launch(Zero{scales}, queue);
  launch_over(measure_kernel, operands, queue);
}

}  // namespace

void measure(const MeasureFp8& op, const Queue& queue) {
  std::vector<Fp8Plan::Operand> operands;
  for (size_t i = 0; i < op.values.size(); ++i) {
    require(op.values[i].size() % 8 == 0, "fp8 scales are found eight values at a time");
    if (!op.values[i]) continue;
    operands.push_back(
        {op.values[i], op.scales.row_range(static_cast<int64_t>(i), 1), false, {}, {}});
  }
  find_scales(operands, op.scales, queue);
}

void cast_operands(const Fp8Plan& plan, const Queue& queue) {
  std::vector<Fp8Plan::Operand> unmeasured;
  std::copy_if(plan.operands.begin(), plan.operands.end(), std::back_inserter(unmeasured),
               [](const Fp8Plan::Operand& each) { return !each.measured; });
  if (!unmeasured.empty()) find_scales(unmeasured, plan.unmeasured_scales, queue);
  launch_over(cast_kernel, plan.operands, queue);
}

}  // namespace rwkvtrain::cuda
