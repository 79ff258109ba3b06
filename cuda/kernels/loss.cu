#include <cfloat>
#include <climits>

#include "base/require.h"
#include "cuda/kernels/common.cuh"

namespace rwkvtrain::cuda {
namespace {

constexpr int kMaxThreads = 1024;

// A block takes a row, in two passes; the second finds the row in the L2 cache.
template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    cross_entropy_kernel(T* all_logits, int64_t stride, int count, const int32_t* targets,
                         float* losses, const float* loss_scale, float l2_wrap) {
  T* logits = all_logits + blockIdx.x * stride;
  const int target = targets[blockIdx.x];
  const int start = 8 * thread_index();
  const int step = 8 * static_cast<int>(blockDim.x);
  if (target < 0) {
    if (thread_index() == 0) losses[blockIdx.x] = 0;
    if (loss_scale == nullptr) return;
    for (int first = start; first < count; first += step) {
      store_up_to(logits + first, count - first, 0);
    }
    return;
  }

  const float target_logit = widen(logits[target]);
  float own_peak = -FLT_MAX;
  float total = 0;  // of exp(logit - own_peak)
  int peak_group = INT_MAX;
  const auto absorb = [&](const Vec8& x, int first) {
    float largest = x.at[0];
#pragma unroll
    for (int i = 1; i < 8; ++i) largest = fmaxf(largest, x.at[i]);
    if (largest > own_peak) {
      total *= fast_exp2((own_peak - largest) * kLog2E);
      own_peak = largest;
      peak_group = first;
    }
    total += sum(exp2((x - own_peak) * kLog2E));
  };
  int first = start;
  for (; first + 3 * step + 8 <= count; first += 4 * step) {
    Packed<T> groups[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) groups[i] = fetch(logits + first + i * step);
#pragma unroll
    for (int i = 0; i < 4; ++i) absorb(groups[i].unpack(), first + i * step);
  }
  for (; first < count; first += step) {
    absorb(load_up_to(logits + first, count - first, -FLT_MAX), first);
  }

  const float peak = reduce_block(own_peak, [](float a, float b) { return fmaxf(a, b); });
  total = reduce_block(total * fast_exp2((own_peak - peak) * kLog2E),
                       [](float a, float b) { return a + b; });
  if (thread_index() == 0) losses[blockIdx.x] = logf(total) + (peak - target_logit);
  if (loss_scale == nullptr) return;

  // Among equal logits the first is the maximum, as on the CPU.
  peak_group = reduce_block(own_peak == peak ? peak_group : INT_MAX,
                            [](int a, int b) { return a < b ? a : b; });
  const float scale = *loss_scale;
  const float to_gradient = scale / total;
  // This pass goes backwards, since the end of the row is likeliest to be in the cache.
  for (first -= step; first >= 0; first -= step) {
    const Vec8 x = load_up_to(logits + first, count - first, -FLT_MAX);
    Vec8 gradient = exp2((x - peak) * kLog2E) * to_gradient;
    if (first == peak_group || first == (target & ~7)) {
      bool peak_is_due = first == peak_group;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (first + i == target) gradient.at[i] -= scale;
        if (peak_is_due && x.at[i] == peak) {
          gradient.at[i] += scale * l2_wrap * peak;
          peak_is_due = false;
        }
      }
    }
    store_up_to(logits + first, count - first, gradient);
  }
}

}  // namespace

void launch(const CrossEntropy& op, const Queue& queue) {
  require(op.logits.stride % 8 == 0, "rows of logits must be aligned");
  unsigned threads = 32;
  while (threads < kMaxThreads && 32 * threads < op.logits.cols) threads *= 2;
  with_type(op.logits.dtype, [&](auto type) {
    using T = decltype(type);
    launch_kernel(cross_entropy_kernel<T>, static_cast<unsigned>(op.logits.rows), threads, 0,
                  queue.stream, op.logits.as<T>(), op.logits.stride,
                  static_cast<int>(op.logits.cols), op.targets.as<int32_t>(), op.losses.as<float>(),
                  op.scale.as<float>(), static_cast<float>(op.l2_wrap));
  });
}

}  // namespace rwkvtrain::cuda
