#include "cuda/kernels/bias_layout.h"
#include "cuda/kernels/common.cuh"
#include "cuda/kernels/gelu.cuh"

namespace rwkvtrain::cuda {
namespace {

constexpr int kThreads = 96;  // divides the widths of GPT-2 124M
constexpr int kForwardStripRows = 8;

// A thread processes eight channels of a strip of consecutive rows. Where rows are not aligned to
// eight values it takes seven, which makes load_up_to and store_up_to move them one by one.
struct Strips {
  int rows, width, strip_rows;
  int channels = width % 8 == 0 ? 8 : 7;

  Strips(const Tensor& tensor, int strip)
      : rows(static_cast<int>(tensor.rows)),
        width(static_cast<int>(tensor.cols)),
        strip_rows(strip) {}

  dim3 grid() const {
    return {blocks_for(rows, strip_rows), blocks_for(width, int64_t{channels} * kThreads)};
  }

  DEVICE int channel() const {
    return channels * (static_cast<int>(blockIdx.y) * kThreads + thread_index());
  }
  DEVICE int count() const { return min(channels, width - channel()); }

  // Calls body(offset) with the offset of this thread's channels in each row of the strip.
  template <class Body>
  DEVICE void walk(Body body) const {
    const int first = static_cast<int>(blockIdx.x) * strip_rows;
    const int last = min(first + strip_rows, rows);
#pragma unroll 4
    for (int row = first; row < last; ++row) body(int64_t{row} * width + channel());
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    bias_forward_kernel(Strips strips, T* values, const float* bias, T* activated) {
  const int count = strips.count();
  if (count <= 0) return;
  const Vec8 own_bias = load_up_to(bias + strips.channel(), count, 0);
  strips.walk([&](int64_t offset) {
    const Vec8 x = load_up_to(values + offset, count, 0) + own_bias;
    store_up_to(values + offset, count, x);
    if (activated == nullptr) return;
    store_up_to(activated + offset, count, each([&](int i) { return gelu(x.at[i]); }));
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    bias_backward_kernel(Strips strips, T* gradient, const T* before_gelu, float* partial) {
  const int count = strips.count();
  if (count <= 0) return;
  Vec8 total = 0;
  strips.walk([&](int64_t offset) {
    Vec8 d = load_up_to(gradient + offset, count, 0);
    if (before_gelu != nullptr) {
      const Vec8 x = load_up_to(before_gelu + offset, count, 0);
      d = d * each([&](int i) { return gelu_slope(x.at[i]); });
      store_up_to(gradient + offset, count, d);
    }
    total += d;
  });
  store_up_to(partial + int64_t{blockIdx.x} * strips.width + strips.channel(), count, total);
}

}  // namespace

void launch(const BiasForward& op, const Queue& queue) {
  const Strips strips(op.values, kForwardStripRows);
  with_type(op.values.dtype, [&](auto type) {
    using T = decltype(type);
    launch_kernel(bias_forward_kernel<T>, strips.grid(), kThreads, 0, queue.stream, strips,
                  op.values.as<T>(), op.bias.as<float>(), op.gelu.as<T>());
  });
}

void launch(const BiasBackward& op, const Queue& queue) {
  if (!op.d_bias && !op.before_gelu) return;
  const BiasBackwardLayout layout(op, queue.workspace);
  const Strips strips(op.gradient, BiasBackwardLayout::kStripRows);
  with_type(op.gradient.dtype, [&](auto type) {
    using T = decltype(type);
    launch_kernel(bias_backward_kernel<T>, strips.grid(), kThreads, 0, queue.stream, strips,
                  op.gradient.as<T>(), op.before_gelu.as<T>(), layout.partial);
  });
  add_partial_sums({op.d_bias}, layout.partial, layout.strips, queue);
}

}  // namespace rwkvtrain::cuda
