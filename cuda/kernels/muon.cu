#include <algorithm>

#include "cuda/kernels/common.cuh"
#include "cuda/layout.h"

namespace rwkvtrain::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads)
    momentum_kernel(const float* gradients, float* momentum, int64_t size, const float* c,
                    float* partial) {
  Vec8 squares = 0;
  for_each_vector(size, [&](int64_t first, int64_t left) {
    const Vec8 gradient = load_up_to(gradients + first, left, 0) * c[kMuonGradientScale];
    const Vec8 moved = load_up_to(momentum + first, left, 0) * c[kMuonMomentum] + gradient;
    store_up_to(momentum + first, left, moved);
    const Vec8 direction = moved * c[kMuonMomentum] + gradient;
    squares += direction * direction;
  });
  const float total = sum_block(sum(squares));
  if (thread_index() == 0) partial[blockIdx.x] = total;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    direction_kernel(const float* gradients, const float* momentum, int64_t size, const float* c,
                     const float* partial, T* direction) {
  float squares = 0;
  for (unsigned i = threadIdx.x; i < gridDim.x; i += kThreads) squares += partial[i];
  squares = sum_block(squares);
  const float to_unit = squares > 0 ? 1 / sqrtf(squares) : 0;
  for_each_vector(size, [&](int64_t first, int64_t left) {
    const Vec8 gradient = load_up_to(gradients + first, left, 0) * c[kMuonGradientScale];
    store_up_to(direction + first, left,
                (load_up_to(momentum + first, left, 0) * c[kMuonMomentum] + gradient) * to_unit);
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    update_kernel(float* weights, const T* direction, T* bf16_copy, int64_t size, const float* c,
                  float magnitude) {
  for_each_vector(size, [&](int64_t first, int64_t left) {
    const Vec8 old = load_up_to(weights + first, left, 0);
    const Vec8 step = load_up_to(direction + first, left, 0) * (c[kMuonLr] * magnitude);
    const Vec8 updated = old - (old * c[kMuonDecay] + step);
    store_up_to(weights + first, left, updated);
    if (bf16_copy != nullptr) store_up_to(bf16_copy + first, left, updated);
  });
}

unsigned blocks_over(int64_t size) {
  return std::min<unsigned>(kSumOfSquaresBlocks, blocks_for(size, 8 * kThreads));
}

}  // namespace

void launch(const MuonDirection& op, const Queue& queue) {
  require_fp32({op.gradients, op.momentum});
  const int64_t size = op.direction.size();
  auto* partial = static_cast<float*>(queue.workspace);
  launch_kernel(momentum_kernel, blocks_over(size), kThreads, 0, queue.stream,
                op.gradients.as<float>(), op.momentum.as<float>(), size,
                op.coefficients.as<float>(), partial);
  with_type(op.direction.dtype, [&](auto type) {
    using T = decltype(type);
    launch_kernel(direction_kernel<T>, blocks_over(size), kThreads, 0, queue.stream,
                  op.gradients.as<float>(), op.momentum.as<float>(), size,
                  op.coefficients.as<float>(), partial, op.direction.as<T>());
  });
}

void launch(const MuonUpdate& op, const Queue& queue) {
  require_fp32({op.weights});
  const int64_t size = op.direction.size();
  with_type(op.direction.dtype, [&](auto type) {
    using T = decltype(type);
    launch_kernel(update_kernel<T>, blocks_over(size), kThreads, 0, queue.stream,
                  op.weights.as<float>(), op.direction.as<T>(), op.bf16_copy.as<T>(), size,
                  op.coefficients.as<float>(), static_cast<float>(op.magnitude));
  });
}

}  // namespace rwkvtrain::cuda
