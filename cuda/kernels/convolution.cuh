#pragma once

#include "cuda/kernels/common.cuh"

namespace rwkvtrain::cuda {

constexpr int kPast = kTaps - 1;

// A Convolution as kernel arguments.
template <class T>
struct ConvolutionArgs {
  struct Part {
    const T* x;
    T* d_x;
    const float* weight;
    int first, channels;
  };

  Part parts[kMaxConvolutionParts] = {};
  const uint8_t* resets;
  const float* state_in;
  int time, channels = 0;

  explicit ConvolutionArgs(const Convolution& convolution, const std::vector<Tensor>& d_x = {})
      : resets(convolution.sequences.resets.as<uint8_t>()),
        state_in(convolution.state_in.as<float>()),
        time(static_cast<int>(convolution.sequences.time)) {
    require(!convolution.parts.empty() && convolution.parts.size() <= kMaxConvolutionParts,
            "a convolution has one to three parts");
    for (size_t i = 0; i < convolution.parts.size(); ++i) {
      const auto& [x, weight] = convolution.parts[i];
      require(x.cols % 8 == 0 && x.rows == convolution.sequences.rows() &&
                  weight.value.size() == x.cols * kTaps,
              "a convolution's operands have the wrong shape");
      parts[i] = {x.template as<T>(), d_x.empty() ? nullptr : d_x[i].as<T>(),
                  weight.value.template as<float>(), channels, static_cast<int>(x.cols)};
      channels += parts[i].channels;
    }
  }

  DEVICE Part part_of(int channel) const {
    Part found = parts[0];
#pragma unroll
    for (int i = 1; i < kMaxConvolutionParts; ++i) {
      if (parts[i].channels > 0 && channel >= parts[i].first) found = parts[i];
    }
    return found;
  }

  DEVICE int64_t in_state(int64_t sequence, int slot, int channel) const {
    return (sequence * kPast + slot) * channels + channel;
  }
};

}  // namespace rwkvtrain::cuda
