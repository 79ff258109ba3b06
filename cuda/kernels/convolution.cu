#include "cuda/kernels/convolution.cuh"

#include "cuda/kernels/convolution_layout.h"

// A thread processes eight channels over a strip of consecutive positions of one sequence, and
// keeps their last three inputs in registers.

namespace rwkvtrain::cuda {
namespace {

constexpr int kThreads = 64;
constexpr int kStrip = ConvolutionLayout::kStripRows;
constexpr int kAhead = 4;  // rows that are fetched together, to hide the wait for memory

DEVICE int own_channel() { return 8 * (static_cast<int>(blockIdx.y) * kThreads + thread_index()); }

template <class T>
struct Strip {
  const ConvolutionArgs<T>& args;
  const int channel = own_channel();
  const typename ConvolutionArgs<T>::Part part = args.part_of(channel);
  const unsigned strips = (args.time + kStrip - 1) / kStrip;
  const int64_t sequence = blockIdx.x / strips;
  const int start = static_cast<int>(blockIdx.x % strips) * kStrip;
  const int end = min(start + kStrip, args.time);
  Vec8 weights[kTaps];
  Vec8 window[kTaps];  // oldest first; the last is the present input
  int seen = kPast;    // how many of the earlier inputs lie after the last reset

  DEVICE explicit Strip(const ConvolutionArgs<T>& convolution) : args(convolution) {
    const float* own = part.weight + (channel - part.first) * kTaps;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      weights[tap] = each([&](int i) { return own[i * kTaps + tap]; });
    }
#pragma unroll
    for (int slot = 0; slot < kPast; ++slot) {
      const bool carried = start == 0 && args.state_in != nullptr;
      window[slot + 1] = carried ? load(args.state_in + in_state(slot)) : Vec8(0);
    }
    for (int t = max(0, start - kPast); t < start; ++t) take(fetch(part.x + in_part(t)), resets(t));
  }

  DEVICE int64_t row(int t) const { return sequence * args.time + t; }
  DEVICE int64_t in_part(int t) const { return row(t) * part.channels + channel - part.first; }
  DEVICE int64_t in_output(int t) const { return row(t) * args.channels + channel; }
  DEVICE int64_t in_state(int slot) const { return args.in_state(sequence, slot, channel); }
  DEVICE bool resets(int t) const { return args.resets != nullptr && args.resets[row(t)] != 0; }
  DEVICE bool sees(int tap) const { return tap >= kPast - seen; }

  // Moves on by one position, and returns its weighted sum.
  DEVICE Vec8 take(const Packed<T>& input, bool reset) {
    seen = reset ? 0 : min(seen + 1, kPast);
#pragma unroll
    for (int tap = 0; tap < kPast; ++tap) window[tap] = reset ? Vec8(0) : window[tap + 1];
    window[kPast] = input.unpack();
    Vec8 total = 0;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) total += weights[tap] * window[tap];
    return total;
  }

  // Calls body(t, weighted sum, row t of `other`) from the strip's start up to `stop`.
  template <class Body>
  DEVICE void walk(int stop, const T* other, Body body) {
    for (int first = start; first < stop; first += kAhead) {
      Packed<T> inputs[kAhead];
      Packed<T> others[kAhead] = {};
      bool flags[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const int t = min(first + i, stop - 1);
        inputs[i] = fetch(part.x + in_part(t));
        if (other != nullptr) others[i] = fetch(other + in_output(t));
        flags[i] = resets(t);
        if (t + kAhead >= stop) continue;
        prefetch(part.x + in_part(t + kAhead));
        if (other != nullptr) prefetch(other + in_output(t + kAhead));
      }
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (first + i < stop) body(first + i, take(inputs[i], flags[i]), others[i].unpack());
      }
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    convolution_forward_kernel(ConvolutionArgs<T> args, T* out, float* state_out) {
  if (own_channel() >= args.channels) return;
  Strip<T> strip(args);
  strip.walk(strip.end, nullptr, [&](int t, const Vec8& total, const Vec8&) {
    store(out + strip.in_output(t), total * sigmoid(total));
  });
  if (state_out == nullptr || strip.end < args.time) return;
#pragma unroll
  for (int slot = 0; slot < kPast; ++slot) {
    store(state_out + strip.in_state(slot), strip.window[slot + 1]);
  }
}

// The loop goes three positions beyond the strip, since their outputs also depend on its inputs.
template <class T>
__global__ void __launch_bounds__(kThreads)
    convolution_backward_kernel(ConvolutionArgs<T> args, const T* d_outs, const float* d_state_out,
                                float* d_state_in, float* partial) {
  if (own_channel() >= args.channels) return;
  Strip<T> strip(args);
  const auto finish = [&](int t, const Vec8& gradient) {
    if (t >= strip.start && t < strip.end) store(strip.part.d_x + strip.in_part(t), gradient);
    if (t < 0 && d_state_in != nullptr) store(d_state_in + strip.in_state(t + kPast), gradient);
  };
  Vec8 d_weights[kTaps] = {0, 0, 0, 0};
  Vec8 d_window[kTaps] = {0, 0, 0, 0};
  const int stop = min(strip.end + kPast, args.time);
  strip.walk(stop, d_outs, [&](int t, const Vec8& total, const Vec8& d_out) {
    const Vec8 d_total = d_out * silu_slope(total);
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      d_window[tap] = tap < kPast ? d_window[(tap + 1) % kTaps] : Vec8(0);
      if (strip.sees(tap)) d_window[tap] += d_total * strip.weights[tap];
      if (t < strip.end) d_weights[tap] += d_total * strip.window[tap];
    }
    finish(t - kPast, d_window[0]);
  });
#pragma unroll
  for (int slot = 0; slot < kPast; ++slot) {
    if (stop < args.time) break;
    const bool carried = d_state_out != nullptr && strip.sees(slot + 1);
    const Vec8 from_state = carried ? load(d_state_out + strip.in_state(slot)) : Vec8(0);
    finish(stop - kPast + slot, d_window[slot + 1] + from_state);
  }

  const int64_t earlier_parts = int64_t{gridDim.x} * strip.part.first;
  float* sums = partial + kTaps * (earlier_parts + int64_t{blockIdx.x} * strip.part.channels +
                                   strip.channel - strip.part.first);
#pragma unroll
  for (int pair = 0; pair < 4; ++pair) {
    store(sums + 8 * pair,
          each([&](int i) { return d_weights[i % kTaps].at[2 * pair + i / kTaps]; }));
  }
}

dim3 grid_of(const Convolution& convolution) {
  return checked_grid(ConvolutionLayout(convolution).strips,
                      ceil_div(convolution.channels(), 8 * kThreads));
}

}  // namespace

void launch(const ConvolutionForward& op, const Queue& queue) {
  with_type(op.out.dtype, [&](auto type) {
    using T = decltype(type);
    launch_kernel(convolution_forward_kernel<T>, grid_of(op.convolution), kThreads, 0, queue.stream,
                  ConvolutionArgs<T>(op.convolution), op.out.as<T>(), op.state_out.as<float>());
  });
}

void launch(const ConvolutionBackward& op, const Queue& queue) {
  auto* partial = static_cast<float*>(queue.workspace);
  with_type(op.d_out.dtype, [&](auto type) {
    using T = decltype(type);
    launch_kernel(convolution_backward_kernel<T>, grid_of(op.convolution), kThreads, 0,
                  queue.stream, ConvolutionArgs<T>(op.convolution, op.d_x), op.d_out.as<T>(),
                  op.d_state_out.as<float>(), op.d_state_in.as<float>(), partial);
  });
  const int64_t strips = ConvolutionLayout(op.convolution).strips;
  for (const Convolution::Part& part : op.convolution.parts) {
    add_partial_sums({part.weight.gradient}, partial, strips, queue);
    partial += strips * part.x.cols * kTaps;
  }
}

}  // namespace rwkvtrain::cuda
