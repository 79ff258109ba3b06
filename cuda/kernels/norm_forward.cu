#include "cuda/kernels/fp8_scale.cuh"
#include "cuda/kernels/norm.cuh"

namespace rwkvtrain::cuda {
namespace {

constexpr int kStripRows = 7;  // with the row before them, one row for each of eight warps

// The mean and 1 / deviation of a row, by one warp. Sums of differences from the row's first value
// give both in one pass, without the cancellation that plain sums of squares suffer.
template <class T>
DEVICE float2 measure_row(const T* row, int width) {
  const float origin = widen(row[0]);
  float total = 0;
  float squares = 0;
#pragma unroll 4
  for (int channel = 8 * lane_index(); channel < width; channel += 8 * 32) {
    const Vec8 difference = load(row + channel) - origin;
    total += sum(difference);
    squares += sum(difference * difference);
  }
  const float shift = sum_lanes(total) / static_cast<float>(width);
  const float variance = sum_lanes(squares) / static_cast<float>(width) - shift * shift;
  return {origin + shift, rsqrtf(fmaxf(variance, 0) + static_cast<float>(kLayerNormEpsilon))};
}

// A block computes the statistics of a strip of consecutive rows. It then normalises them in order,
// reading them again from the cache.
template <class T, int kMixes, bool kFindsScales>
__global__ void __launch_bounds__(32 * NormSlices::kMostWarps)
    norm_forward_kernel(NormArgs<T> norm, MixTensors<T> outs, float* shift_out, float* fp8_scales) {
  constexpr int kOuts = kMixes > 0 ? kMixes : 1;
  __shared__ float2 statistics[kStripRows + 1];  // the first is the row above's
  const ThreadChannels own(norm.width);
  const int first = static_cast<int>(blockIdx.x) * kStripRows;
  const int count = min(kStripRows, norm.rows - first);
  const bool needs_above = kMixes > 0 && first > 0;
  const auto at = [&](int i) { return norm.offset(first + i, own.first); };
  for (int i = needs_above ? -1 : 0; i < count; ++i) prefetch(norm.x + at(i));
  const Vec8 weight = load(norm.weight + own.first);
  const Vec8 bias = load(norm.bias + own.first);
  Vec8 mixes[kOuts];
#pragma unroll
  for (int m = 0; m < kMixes; ++m) mixes[m] = load(norm.mixes[m] + own.first);

  for (int i = warp_index(); i <= count; i += warps_in_block()) {
    if (i == 0 && !needs_above) continue;
    const float2 measured = measure_row(norm.x + norm.offset(first + i - 1, 0), norm.width);
    if (lane_index() != 0) continue;
    statistics[i] = measured;
    if (i > 0 && blockIdx.y == 0) norm.statistics[first + i - 1] = measured;
  }
  __syncthreads();

  Fp8Scale scales[kOuts];
  Vec8 above = 0;
  if (needs_above) above = standardize(load(norm.x + at(-1)), statistics[0]) * weight + bias;
  Packed<T> next = fetch(norm.x + at(0));
  int position = first % norm.time;
  for (int i = 0; own.real && i < count; ++i) {
    const Vec8 n = standardize(next.unpack(), statistics[i + 1]) * weight + bias;
    if (i + 1 < count) next = fetch(norm.x + at(i + 1));
    const Vec8 difference = norm.previous(first + i, position, own.first, above) - n;
#pragma unroll
    for (int m = 0; m < kOuts; ++m) {
      const Vec8 out = kMixes > 0 ? n + difference * mixes[m] : n;
      store(outs.at[m] + at(i), out);
      if (kFindsScales) scales[m].observe(out);
    }
    above = n;
    if (kMixes == 0 || ++position < norm.time) continue;
    position = 0;
    if (shift_out != nullptr) store(shift_out + norm.state_offset(first + i, own.first), n);
  }
#pragma unroll
  for (int m = 0; m < kOuts; ++m) {
    if (kFindsScales) scales[m].merge_into(fp8_scales + m * kFp8ScaleStride);
  }
}

}  // namespace

void launch(const NormForward& op, const Queue& queue) {
  const NormSlices slices(op.norm.x.cols);
  if (op.fp8_scales) launch(Zero{op.fp8_scales}, queue);
  with_type_and_mixes(op.norm, [&](auto type, auto mixes) {
    using T = decltype(type);
    constexpr int kMixes = decltype(mixes)::value;
    launch_kernel(op.fp8_scales ? norm_forward_kernel<T, kMixes, true>
                                : norm_forward_kernel<T, kMixes, false>,
                  checked_grid(ceil_div(op.norm.x.rows, kStripRows), slices.count),
                  slices.threads(), 0, queue.stream, NormArgs<T>(op.norm), MixTensors<T>(op.outs),
                  op.shift_out.as<float>(), op.fp8_scales.as<float>());
  });
}

}  // namespace rwkvtrain::cuda
