#include "cuda/kernels/recurrence.h"

#include <type_traits>

#include "cuda/kernels/common.cuh"

// A block takes a head. Rows of the state evolve independently, each in the registers of eight
// lanes. The backward pass rebuilds a segment's states from a checkpoint, never by dividing by the
// decay, which would magnify rounding errors.

namespace rwkvtrain::cuda {
namespace {

constexpr int kSegment = RecurrenceLayout::kSegment;
constexpr int kRowLanes = 8;

struct Args {
  RecurrenceLayout layout;
  const uint8_t* resets;
  int heads, size, values, time;  // `size` counts keys
  int64_t head_count;             // in all sequences
};

struct HeadView {
  const Args& args;
  int64_t index;

  DEVICE int area() const { return args.values * args.size; }
  DEVICE int64_t token_row(int t) const { return index / args.heads * args.time + t; }
  DEVICE bool resets(int t) const { return args.resets != nullptr && args.resets[token_row(t)]; }
  DEVICE int64_t token(int t) const { return token_row(t) * args.heads + index % args.heads; }
  DEVICE int64_t offset(int t) const { return token(t) * args.size; }
  DEVICE int64_t by_value(int t) const { return token(t) * args.values; }
  DEVICE float* checkpoint(int t) const {
    const int segments = (args.time + kSegment - 1) / kSegment;
    return args.layout.checkpoints + (index * segments + t / kSegment) * area();
  }
};

// Prefetches a token's inputs, a few tokens before they are needed.
DEVICE void prefetch_token(const HeadView& head, int t) {
  const RecurrenceLayout::Vectors& x = head.args.layout.x;
  const int channel = 8 * thread_index();
  if (t >= head.args.time) return;
  if (channel < head.args.values) prefetch(x.v + head.by_value(t) + channel);
  if (channel >= head.args.size) return;
  const int64_t offset = head.offset(t) + channel;
  prefetch(x.r + offset);
  prefetch(x.w + offset);
  prefetch(x.k + offset);
  prefetch(x.a + offset);
  prefetch(x.b + offset);
}

// A thread's share of one row of a state, or of a vector: eight of every 64 columns. Those past the
// head's last are zero.
template <int kMaxSize>
struct StateRow {
  static constexpr int kParts = kMaxSize / (8 * kRowLanes);

  Vec8 at[kParts];
  int size;

  static DEVICE int row() { return thread_index() / kRowLanes; }
  static DEVICE bool leads() { return thread_index() % kRowLanes == 0; }

  // Calls body(values, first column) for each of this thread's groups of eight columns.
  template <class Body>
  DEVICE void for_each(Body body) {
#pragma unroll
    for (int i = 0; i < kParts; ++i) body(at[i], 8 * (i * kRowLanes + thread_index() % kRowLanes));
  }

  DEVICE Vec8 part(const float* vector, int j) const { return j < size ? load(vector + j) : 0; }

  DEVICE StateRow(int head_size, const float* state) : size(head_size) {
    for_each([&](Vec8& s, int j) { s = state != nullptr ? part(state + row() * size, j) : 0; });
  }

  DEVICE void clear() {
    for_each([](Vec8& s, int) { s = 0; });
  }

  DEVICE void write(float* state) {
    for_each([&](Vec8& s, int j) {
      if (j < size) store(state + row() * size + j, s);
    });
  }

  DEVICE float dot(const float* vector) {
    float total = 0;
    for_each([&](Vec8& s, int j) { total += sum(s * part(vector, j)); });
    return sum_lanes(total, kRowLanes);
  }

  // Advances this row of the state by one token, and returns its element of S a.
  DEVICE float advance(const HeadView& head, int t) {
    const RecurrenceLayout::Vectors& x = head.args.layout.x;
    const int64_t offset = head.offset(t);
    prefetch_token(head, t + 4);
    const float value = x.v[head.by_value(t) + row()];
    const float recalled = dot(x.a + offset);
    for_each([&](Vec8& s, int j) {
      s = s * part(x.w + offset, j) + recalled * part(x.b + offset, j) +
          value * part(x.k + offset, j);
    });
    return recalled;
  }
};

template <int kMaxSize>
__global__ void __launch_bounds__(kMaxSize* kRowLanes)
    recurrence_forward_kernel(Args args, const float* state_in, float* state_out) {
  const HeadView head{args, blockIdx.x};
  const int64_t state_offset = head.index * head.area();
  StateRow<kMaxSize> state(args.size, state_in != nullptr ? state_in + state_offset : nullptr);
  for (int t = 0; t < args.time; ++t) {
    if (head.resets(t)) state.clear();
    if (t % kSegment == 0) state.write(head.checkpoint(t));
    state.advance(head, t);
    const float y = state.dot(args.layout.x.r + head.offset(t));
    if (state.leads()) args.layout.y[head.by_value(t) + state.row()] = y;
  }
  if (state_out != nullptr) state.write(state_out + state_offset);
}

// The states and their gradients over one segment, which the sums down the state's columns read.
template <int kMaxSize>
struct History {
  float* states;    // before each token, and after the last
  float* d_states;  // after each token
  float (*recalled)[kMaxSize];
  float (*d_recalled)[kMaxSize];
};

template <int kMaxSize>
DEVICE void sum_columns(const HeadView& head, const History<kMaxSize>& history, int start,
                        int count) {
  const RecurrenceLayout& layout = head.args.layout;
  const int size = head.args.size;
  const int values = head.args.values;
  for (int item = thread_index(); item < count * size; item += values * kRowLanes) {
    const int i = item / size;
    const int column = item % size;
    const int64_t by_value = head.by_value(start + i);
    const int64_t offset = head.offset(start + i);
    const float* before = history.states + i * head.area() + column;
    const float* d_after = history.d_states + i * head.area() + column;
    float d_r = 0, d_w = 0, d_k = 0, d_a = 0, d_b = 0;
#pragma unroll 4
    for (int row = 0; row < values; ++row) {
      const float old_value = before[row * size];
      const float gradient = d_after[row * size];
      d_r += before[head.area() + row * size] * layout.d_y[by_value + row];
      d_w += gradient * old_value;
      d_k += gradient * layout.x.v[by_value + row];
      d_a += old_value * history.d_recalled[i][row];
      d_b += gradient * history.recalled[i][row];
    }
    const bool from_zero = head.resets(start + i);
    layout.d.r[offset + column] = d_r;
    layout.d.w[offset + column] = from_zero ? 0 : d_w;
    layout.d.k[offset + column] = d_k;
    layout.d.a[offset + column] = from_zero ? 0 : d_a;
    layout.d.b[offset + column] = d_b;
  }
}

template <int kMaxSize>
__global__ void __launch_bounds__(kMaxSize* kRowLanes, kMaxHeadSize / kMaxSize)
    recurrence_backward_kernel(Args args, const float* d_state_out, float* d_state_in) {
  __shared__ float recalled[kSegment][kMaxSize];
  __shared__ float d_recalled[kSegment][kMaxSize];
  const RecurrenceLayout::Vectors& x = args.layout.x;
  const int area = args.values * args.size;
  float* const states = args.layout.history + int64_t{blockIdx.x} * (2 * kSegment + 1) * area;
  const History<kMaxSize> history{states, states + (kSegment + 1) * area, recalled, d_recalled};

  for (int64_t index = blockIdx.x; index < args.head_count; index += gridDim.x) {
    const HeadView head{args, index};
    StateRow<kMaxSize> d_state(args.size,
                               d_state_out != nullptr ? d_state_out + index * area : nullptr);
    const int row = d_state.row();
    for (int start = (args.time - 1) / kSegment * kSegment; start >= 0; start -= kSegment) {
      const int count = min(kSegment, args.time - start);
      StateRow<kMaxSize> state(args.size, head.checkpoint(start));
      state.write(history.states);
      for (int i = 0; i < count; ++i) {
        if (head.resets(start + i)) state.clear();
        const float found = state.advance(head, start + i);
        if (state.leads()) recalled[i][row] = found;
        state.write(history.states + (i + 1) * area);
      }

      for (int i = count - 1; i >= 0; --i) {
        const int64_t offset = head.offset(start + i);
        const float d_y = args.layout.d_y[head.by_value(start + i) + row];
        d_state.for_each([&](Vec8& s, int j) { s += d_y * d_state.part(x.r + offset, j); });
        const float d_found = d_state.dot(x.b + offset);
        const float d_value = d_state.dot(x.k + offset);
        d_state.write(history.d_states + i * area);
        d_state.for_each([&](Vec8& s, int j) {
          s = s * d_state.part(x.w + offset, j) + d_found * d_state.part(x.a + offset, j);
        });
        if (head.resets(start + i)) d_state.clear();
        if (!d_state.leads()) continue;
        d_recalled[i][row] = d_found;
        args.layout.d.v[head.by_value(start + i) + row] = d_value;
      }
      __syncthreads();
      sum_columns(head, history, start, count);
      __syncthreads();
    }
    if (d_state_in != nullptr) d_state.write(d_state_in + index * area);
  }
}

Args make_args(const RecurrenceLayout& layout, const Tensor& resets) {
  const RecurrenceShape& shape = layout.shape;
  return {layout,
          resets.as<uint8_t>(),
          static_cast<int>(shape.heads),
          static_cast<int>(shape.keys),
          static_cast<int>(shape.values),
          static_cast<int>(shape.time),
          shape.sequences * shape.heads};
}

template <class Body>
void with_max_size(int head_size, Body body) {
  if (head_size <= 64) return body(std::integral_constant<int, 64>());
  body(std::integral_constant<int, kMaxHeadSize>());
}

}  // namespace

void recurrence_forward(const RecurrenceLayout& layout, const Tensor& resets,
                        const Tensor& state_in, const Tensor& state_out, const Queue& queue) {
  const Args args = make_args(layout, resets);
  with_max_size(std::max(args.size, args.values), [&](auto max_size) {
    launch_kernel(recurrence_forward_kernel<decltype(max_size)::value>,
                  checked_grid(args.head_count), args.values * kRowLanes, 0, queue.stream, args,
                  state_in.as<float>(), state_out.as<float>());
  });
}

void recurrence_backward(const RecurrenceLayout& layout, const Tensor& resets,
                         const Tensor& d_state_out, const Tensor& d_state_in, const Queue& queue) {
  const Args args = make_args(layout, resets);
  with_max_size(std::max(args.size, args.values), [&](auto max_size) {
    launch_kernel(recurrence_backward_kernel<decltype(max_size)::value>,
                  static_cast<unsigned>(layout.backward_blocks), args.values * kRowLanes, 0,
                  queue.stream, args, d_state_out.as<float>(), d_state_in.as<float>());
  });
}

}  // namespace rwkvtrain::cuda
