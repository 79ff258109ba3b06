#include <algorithm>

#include "cuda/kernels/activation.cuh"
#include "cuda/kernels/fp8_scale.cuh"

namespace rwkvtrain::cuda {
namespace {

constexpr int kThreads = 256;

DEVICE Vec8 slope(Activation function, const Vec8& y) {
  if (function == Activation::SquaredRelu) {
    return each([&](int i) { return 2 * y.at[i] * rsqrtf(fmaxf(y.at[i], 1e-37F)); });
  }
  return function == Activation::Sigmoid ? y * (1 - y) : 1 - y * y;
}

// Goes from the end of the array to its start, to hit the L2 cache: the product before this kernel
// wrote the end last, and the product after it reads the start first.
template <class Body>
DEVICE void for_each_vector_backward(int64_t size, Body body) {
  const int64_t last = (size - 1) / 8 * 8;
  for_each_vector(
      size, [&](int64_t first, int64_t /*left*/) { body(last - first, size - last + first); });
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    activation_forward_kernel(Activation function, T* values, int64_t size, float* fp8_scale) {
  Fp8Scale scale;
  for_each_vector_backward(size, [&](int64_t first, int64_t left) {
    const Vec8 y = activate(function, load_up_to(values + first, left, 0));
    store_up_to(values + first, left, y);
    scale.observe(y);
  });
  if (fp8_scale != nullptr) scale.merge_into(fp8_scale);
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    activation_backward_kernel(Activation function, const T* outputs, T* gradient, int64_t size,
                               float* fp8_scale) {
  Fp8Scale scale;
  for_each_vector_backward(size, [&](int64_t first, int64_t left) {
    const Vec8 y = load_up_to(outputs + first, left, 0);
    const Vec8 d_x = load_up_to(gradient + first, left, 0) * slope(function, y);
    store_up_to(gradient + first, left, d_x);
    scale.observe(d_x);
  });
  if (fp8_scale != nullptr) scale.merge_into(fp8_scale);
}

// Clears the scale, if there is one, and returns the size of the grid.
unsigned prepare(const Tensor& values, const Tensor& fp8_scale, const Queue& queue) {
  const unsigned blocks = blocks_for(values.size(), 8 * kThreads);
  if (!fp8_scale) return blocks;
  launch(Zero{fp8_scale}, queue);
  return std::min(blocks, Fp8Scale::kMostBlocks);
}

}  // namespace

void launch(const ActivationForward& op, const Queue& queue) {
  with_type(op.values.dtype, [&](auto type) {
    using T = decltype(type);
    launch_kernel(activation_forward_kernel<T>, prepare(op.values, op.fp8_scale, queue), kThreads,
                  0, queue.stream, op.function, op.values.as<T>(), op.values.size(),
                  op.fp8_scale.as<float>());
  });
}

void launch(const ActivationBackward& op, const Queue& queue) {
  with_type(op.outputs.dtype, [&](auto type) {
    using T = decltype(type);
    launch_kernel(activation_backward_kernel<T>, prepare(op.outputs, op.fp8_scale, queue), kThreads,
                  0, queue.stream, op.function, op.outputs.as<T>(), op.gradient.as<T>(),
                  op.outputs.size(), op.fp8_scale.as<float>());
  });
}

}  // namespace rwkvtrain::cuda
