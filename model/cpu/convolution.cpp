#include <algorithm>
#include <array>

#include "base/parallel.h"
#include "model/cpu/ops.h"

namespace rwkvtrain::cpu {
namespace {

constexpr int kPast = kTaps - 1;
constexpr int kLanes = 8;

// Eight channels of one sequence. Positions below zero lie in the incoming state.
template <class T>
class Channels {
 public:
  Channels(const Convolution& convolution, int64_t sequence, int64_t channel)
      : convolution_(convolution),
        time_(convolution.sequences.time),
        width_(convolution.channels()),
        sequence_(sequence),
        channel_(channel),
        in_part_(channel) {
    while (in_part_ >= part().x.cols) in_part_ -= convolution.parts[part_++].x.cols;
  }

  void forward(const ConvolutionForward& op) const {
    for (int64_t t = 0; t < time_; ++t) {
      const Lanes sums = weighted_sums(t);
      T* out = op.out.row<T>(row(t)) + channel_;
      for (int c = 0; c < kLanes; ++c) out[c] = sums[c] * sigmoid(sums[c]);
    }
    for (int64_t t = time_ - kPast; op.state_out && t < time_; ++t) {
      T* kept = in_state(op.state_out, t - time_);
      std::fill_n(kept, kLanes, T(0));
      if (t >= oldest_seen(time_ - 1)) add_to(kept, at(part().x, convolution_.state_in, t));
    }
  }

  void backward(const ConvolutionBackward& op) const {
    const auto d_x = [&](int64_t t) { return at(op.d_x[part_], op.d_state_in, t); };
    for (int64_t t = -kPast; t < time_; ++t) {
      if (T* target = d_x(t)) std::fill_n(target, kLanes, T(0));
    }
    std::array<Lanes, kTaps> d_weights{};
    for (int64_t t = 0; t < time_; ++t) {
      Lanes d_sums = weighted_sums(t);
      const T* d_out = op.d_out.row<T>(row(t)) + channel_;
      for (int c = 0; c < kLanes; ++c) d_sums[c] = d_out[c] * silu_slope(d_sums[c]);
      for (int64_t s = oldest_seen(t); s <= t; ++s) {
        const int64_t tap = s - t + kPast;
        const T* x = at(part().x, convolution_.state_in, s);
        T* d_input = d_x(s);
        for (int c = 0; x != nullptr && c < kLanes; ++c) d_weights[tap][c] += d_sums[c] * x[c];
        for (int c = 0; d_input != nullptr && c < kLanes; ++c) {
          d_input[c] += d_sums[c] * weight(part().weight.value, c, tap);
        }
      }
    }
    for (int64_t t = time_ - kPast; op.d_state_out && t < time_; ++t) {
      if (t >= oldest_seen(time_ - 1)) add_to(d_x(t), in_state(op.d_state_out, t - time_));
    }
    if (!part().weight.gradient) return;
    for (int c = 0; c < kLanes; ++c) {
      for (int tap = 0; tap < kTaps; ++tap) {
        weight(part().weight.gradient, c, tap) += d_weights[tap][c];
      }
    }
  }

 private:
  using Lanes = std::array<T, kLanes>;

  const Convolution::Part& part() const { return convolution_.parts[part_]; }
  int64_t row(int64_t t) const { return sequence_ * time_ + t; }

  T& weight(const Tensor& weights, int c, int64_t tap) const {
    return weights.as<T>()[(in_part_ + c) * kTaps + tap];
  }

  // For t from -kPast to -1. Null for a state that is absent.
  T* in_state(const Tensor& state, int64_t t) const {
    return state ? state.row<T>(sequence_) + (t + kPast) * width_ + channel_ : nullptr;
  }

  T* at(const Tensor& x, const Tensor& state, int64_t t) const {
    return t < 0 ? in_state(state, t) : x.row<T>(row(t)) + in_part_;
  }

  static void add_to(T* target, const T* source) {
    if (target == nullptr || source == nullptr) return;
    for (int c = 0; c < kLanes; ++c) target[c] += source[c];
  }

  int64_t oldest_seen(int64_t t) const {
    int64_t s = t;
    while (s > t - kPast && !(s >= 0 && resets_at(convolution_.sequences, row(s)))) --s;
    return s;
  }

  Lanes weighted_sums(int64_t t) const {
    Lanes sums{};
    for (int64_t s = oldest_seen(t); s <= t; ++s) {
      const T* x = at(part().x, convolution_.state_in, s);
      for (int c = 0; x != nullptr && c < kLanes; ++c) {
        sums[c] += x[c] * weight(part().weight.value, c, s - t + kPast);
      }
    }
    return sums;
  }

  const Convolution& convolution_;
  int64_t time_;
  int64_t width_;
  int64_t sequence_;
  int64_t channel_;  // the first of the eight, counted over all parts
  int64_t in_part_;  // the same channel, counted within its part
  size_t part_ = 0;
};

// A task takes the same channels in all sequences, so no two tasks add to one weight's gradient.
template <class T, class Body>
void for_channels(const Convolution& convolution, Body body) {
  parallel_ranges(convolution.channels(), 4 * kLanes, [&](int64_t first, int64_t last) {
    for (int64_t sequence = 0; sequence < convolution.sequences.count; ++sequence) {
      for (int64_t channel = first; channel < last; channel += kLanes) {
        body(Channels<T>(convolution, sequence, channel));
      }
    }
  });
}

}  // namespace

template <class T>
void Ops<T>::operator()(const ConvolutionForward& op) const {
  for_channels<T>(op.convolution, [&](const Channels<T>& channels) { channels.forward(op); });
}

template <class T>
void Ops<T>::operator()(const ConvolutionBackward& op) const {
  for_channels<T>(op.convolution, [&](const Channels<T>& channels) { channels.backward(op); });
}

RWKVTRAIN_INSTANTIATE(ConvolutionForward);
RWKVTRAIN_INSTANTIATE(ConvolutionBackward);

}  // namespace rwkvtrain::cpu
