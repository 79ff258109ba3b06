#include <algorithm>

#include "cuda/kernels/common.cuh"
#include "cuda/layout.h"

namespace rwkvtrain::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads)
    partial_squares_kernel(const float* values, int64_t size, double* partial) {
  Vec8 squares = 0;
  for_each_vector(size, [&](int64_t first, int64_t left) {
    const Vec8 x = load_up_to(values + first, left, 0);
    squares += x * x;
  });
  const double total = sum_block<double>(sum(squares));
  if (thread_index() == 0) partial[blockIdx.x] = total;
}

__global__ void __launch_bounds__(kThreads)
    total_squares_kernel(const double* partial, int count, double* result) {
  double total = 0;
  for (int i = thread_index(); i < count; i += kThreads) total += partial[i];
  total = sum_block(total);
  if (thread_index() == 0) *result = total;
}

struct Coefficients {
  float gradient_scale, first_rate, second_rate, step_size, second_correction, eps, decay;
};

DEVICE void adamw(const Coefficients& c, float& weight, float gradient, float& first,
                  float& second) {
  gradient *= c.gradient_scale;
  first += c.first_rate * (gradient - first);
  second += c.second_rate * (gradient * gradient - second);
  const float direction = first * fast_reciprocal(sqrtf(second) * c.second_correction + c.eps);
  weight -= c.decay * weight + c.step_size * direction;
}

// Four values a thread, so that a warp's fp32 accesses are contiguous.
__global__ void __launch_bounds__(kThreads)
    adamw_kernel(float4* weights, const float4* gradients, float4* firsts, float4* seconds,
                 uint2* bf16_copy, int64_t count, Coefficients c) {
  const int64_t i = global_thread_index();
  if (i >= count) return;
  const float4 gradient = gradients[i];
  float4 weight = weights[i];
  float4 first = firsts[i];
  float4 second = seconds[i];
  adamw(c, weight.x, gradient.x, first.x, second.x);
  adamw(c, weight.y, gradient.y, first.y, second.y);
  adamw(c, weight.z, gradient.z, first.z, second.z);
  adamw(c, weight.w, gradient.w, first.w, second.w);
  weights[i] = weight;
  firsts[i] = first;
  seconds[i] = second;
  if (bf16_copy != nullptr)
    bf16_copy[i] = {pack_pair(weight.x, weight.y), pack_pair(weight.z, weight.w)};
}

}  // namespace

void launch(const SumOfSquares& op, const Queue& queue) {
  require_fp32({op.values});
  auto* partial = static_cast<double*>(queue.workspace);
  const unsigned blocks =
      std::min<unsigned>(kSumOfSquaresBlocks, blocks_for(op.values.size(), 8 * kThreads));
  launch_kernel(partial_squares_kernel, blocks, kThreads, 0, queue.stream, op.values.as<float>(),
                op.values.size(), partial);
  launch_kernel(total_squares_kernel, 1, kThreads, 0, queue.stream, partial,
                static_cast<int>(blocks), op.sum.as<double>());
}

void launch(const AdamWUpdate& op, const Queue& queue) {
  require_fp32({op.weights, op.gradients, op.first_moment, op.second_moment});
  require(!op.bf16_copy || op.bf16_copy.dtype == DType::BF16, "AdamW rounds only to bf16");
  const AdamWCoefficients& c = op.coefficients;
  const auto f = [](double value) { return static_cast<float>(value); };
  const int64_t count = op.weights.size() / 4;
  launch_kernel(adamw_kernel, blocks_for(count, kThreads), kThreads, 0, queue.stream,
                op.weights.as<float4>(), op.gradients.as<float4>(), op.first_moment.as<float4>(),
                op.second_moment.as<float4>(), op.bf16_copy.as<uint2>(), count,
                Coefficients{f(c.gradient_scale), f(1 - c.beta1), f(1 - c.beta2), f(c.step_size),
                             f(c.second_correction), f(c.eps), f(c.decay)});
}

}  // namespace rwkvtrain::cuda
