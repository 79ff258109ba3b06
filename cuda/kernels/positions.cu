#include <cmath>

#include "cuda/kernels/common.cuh"

namespace rwkvtrain::cuda {
namespace {

constexpr int kNumberingThreads = 1024;
constexpr int kThreads = 128;

// A block takes a sequence, and a thread a stretch of it.
__global__ void __launch_bounds__(kNumberingThreads)
    number_positions_kernel(const uint8_t* resets, int32_t* positions, int time) {
  __shared__ int last_starts[kNumberingThreads];  // the last reset up to each stretch's end
  const int64_t base = int64_t{blockIdx.x} * time;
  const int stretch = (time + kNumberingThreads - 1) / kNumberingThreads;
  const int first = thread_index() * stretch;
  const int last = min(first + stretch, time);
  const auto resets_at = [&](int t) { return resets != nullptr && resets[base + t] != 0; };

  int start = 0;
  for (int t = first; t < last; ++t) start = resets_at(t) ? t : start;
  for (int distance = 1; distance <= kNumberingThreads; distance *= 2) {
    __syncthreads();
    last_starts[thread_index()] = start;
    __syncthreads();
    if (thread_index() >= distance) start = max(start, last_starts[thread_index() - distance]);
  }
  start = thread_index() > 0 ? last_starts[thread_index() - 1] : 0;
  for (int t = first; t < last; ++t) {
    start = resets_at(t) ? t : start;
    positions[base + t] = t - start;
  }
}

// The rotation for each position, in whole turns, of each pair of channels. They are doubles
// because in fp32 the angle at position 4096 would be off by 1e-4.
struct Frequencies {
  double turns[kMaxHeadSize / 2];
};

// A block takes a row.
template <class T>
__global__ void __launch_bounds__(kThreads)
    rotate_kernel(T* values, const int32_t* positions, Frequencies frequencies, int64_t stride,
                  int width, int head_size) {
  __shared__ float2 turns[kMaxHeadSize / 2];  // cosine and sine
  if (2 * thread_index() < head_size) {
    const double whole = positions[blockIdx.x] * frequencies.turns[thread_index()];
    float2& turn = turns[thread_index()];
    sincospif(2 * static_cast<float>(whole - rint(whole)), &turn.y, &turn.x);
  }
  __syncthreads();
  for (int channel = 8 * thread_index(); channel < width; channel += 8 * kThreads) {
    T* target = values + blockIdx.x * stride + channel;
    const Vec8 x = load(target);
    const float2* own = turns + channel % head_size / 2;
    store(target, each([&](int i) {
            return x.at[i] * own[i / 2].x +
                   (i % 2 == 0 ? -x.at[i ^ 1] : x.at[i ^ 1]) * own[i / 2].y;
          }));
  }
}

}  // namespace

void launch(const NumberPositions& op, const Queue& queue) {
  launch_kernel(number_positions_kernel, static_cast<unsigned>(op.sequences.count),
                kNumberingThreads, 0, queue.stream, op.sequences.resets.as<uint8_t>(),
                op.positions.as<int32_t>(), static_cast<int>(op.sequences.time));
}

void launch(const Rotate& op, const Queue& queue) {
  const auto head_size = static_cast<int>(op.head_size);
  Frequencies frequencies{};
  for (int i = 0; i < head_size / 2; ++i) {
    frequencies.turns[i] =
        (op.backward ? -1 : 1) * std::pow(kRotaryBase, -2.0 * i / head_size) / (2 * M_PI);
  }
  with_type(op.values.dtype, [&](auto type) {
    using T = decltype(type);
    launch_kernel(rotate_kernel<T>, static_cast<unsigned>(op.values.rows), kThreads, 0,
                  queue.stream, op.values.as<T>(), op.positions.as<int32_t>(), frequencies,
                  op.values.stride, static_cast<int>(op.width), head_size);
  });
}

}  // namespace rwkvtrain::cuda
