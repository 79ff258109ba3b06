#include "cuda/kernels/gated_norm.cuh"

#include "cuda/kernels/gated_norm_layout.h"

namespace rwkvtrain::cuda {
namespace {

template <class T>
DEVICE Vec8 bias_of(const GatedNormArgs<T>& norm, const HeadStrip& strip) {
  return norm.bias != nullptr ? strip.load(norm.bias + strip.head * norm.size) : Vec8(0);
}

template <class T>
__global__ void __launch_bounds__(kStripThreads)
    gated_norm_forward_kernel(GatedNormArgs<T> norm, T* out) {
  const HeadStrip strip(norm.rows, norm.heads, norm.size);
  const Vec8 weight = strip.load(norm.weight);
  const Vec8 bias = bias_of(norm, strip);
  for (int row = strip.first_row; row < strip.end_row; ++row) {
    const int64_t offset = norm.offset(row, strip.head);
    const Vec8 y = strip.load(norm.y + offset);
    const Vec8 gate = norm.gate_of(strip.load(norm.gate + offset) + bias);
    strip.store(out + offset, y * norm.scale(strip.head_sum(y * y)) * weight * gate);
  }
}

template <class T>
__global__ void __launch_bounds__(kStripThreads)
    gated_norm_backward_kernel(GatedNormArgs<T> norm, GatedNormLayout layout, const T* d_outs,
                               T* d_y, T* d_gates) {
  const HeadStrip strip(norm.rows, norm.heads, norm.size);
  const Vec8 weight = strip.load(norm.weight);
  const Vec8 bias = bias_of(norm, strip);
  Vec8 d_weight = 0;
  Vec8 d_bias = 0;
  for (int row = strip.first_row; row < strip.end_row; ++row) {
    const int64_t offset = norm.offset(row, strip.head);
    const int64_t next = norm.offset(min(row + 1, strip.end_row - 1), strip.head);
    strip.prefetch(norm.y + next);
    strip.prefetch(norm.gate + next);
    strip.prefetch(d_outs + next);
    const Vec8 y = strip.load(norm.y + offset);
    const Vec8 input = strip.load(norm.gate + offset) + bias;
    const Vec8 d_out = strip.load(d_outs + offset);
    const float scale = norm.scale(strip.head_sum(y * y));
    const Vec8 z = y * scale;
    const Vec8 d_ungated = d_out * norm.gate_of(input);
    const Vec8 d_z = d_ungated * weight;
    const Vec8 d_gate = d_out * z * weight * norm.gate_slope(input);
    const float along_z = strip.head_sum(d_z * z) / static_cast<float>(norm.size);
    strip.store(d_y + offset, (d_z - z * along_z) * scale);
    strip.store(d_gates + offset, d_gate);
    d_weight += d_ungated * z;
    d_bias += d_gate;
  }
  strip.store(layout.d_weight + norm.offset(blockIdx.x, strip.head), d_weight);
  strip.store(layout.d_bias + norm.offset(blockIdx.x, strip.head), d_bias);
}

dim3 grid_of(const GatedNorm& norm) {
  return head_strip_grid(norm.y.rows, norm.heads(), norm.head_size());
}

}  // namespace

void launch(const GatedNormForward& op, const Queue& queue) {
  with_type(op.out.dtype, [&](auto type) {
    using T = decltype(type);
    launch_kernel(gated_norm_forward_kernel<T>, grid_of(op.norm), kStripThreads, 0, queue.stream,
                  GatedNormArgs<T>(op.norm), op.out.as<T>());
  });
}

void launch(const GatedNormBackward& op, const Queue& queue) {
  const GatedNorm& norm = op.norm;
  const GatedNormLayout layout(norm, queue.workspace);
  with_type(op.d_out.dtype, [&](auto type) {
    using T = decltype(type);
    launch_kernel(gated_norm_backward_kernel<T>, grid_of(norm), kStripThreads, 0, queue.stream,
                  GatedNormArgs<T>(norm), layout, op.d_out.as<T>(), op.d_y.as<T>(),
                  op.d_gate.as<T>());
  });
  add_partial_sums({norm.gate_bias.gradient}, layout.d_bias, layout.strips, queue);
  if (!norm.weight.gradient) return;
  // The weight's gradient is summed over the strips and then over the heads. In one stage, a single
  // head's channels would occupy only a few blocks.
  const Tensor by_head(layout.by_head, DType::F32, 1, norm.y.cols);
  launch(Zero{by_head}, queue);
  add_partial_sums({by_head}, layout.d_weight, layout.strips, queue);
  add_partial_sums({norm.weight.gradient}, layout.by_head, norm.heads(), queue);
}

}  // namespace rwkvtrain::cuda
