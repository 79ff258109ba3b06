#include <vector>

#include "base/parallel.h"
#include "model/cpu/ops.h"

namespace rwkvtrain::cpu {
namespace {

// One head of one row.
template <class T>
struct Head {
  const GatedNorm& norm;
  int64_t row;
  int64_t head;
  int64_t size = norm.head_size();
  const T* y = at(norm.y);
  const T* weight = norm.weight.value.template as<T>();
  T scale =
      1 / std::sqrt(sum(size, [&](int64_t c) { return y[c] * y[c]; }) / T(size) + T(norm.epsilon));

  T* at(const Tensor& activation) const { return activation.row<T>(row) + head * size; }

  T gate_input(int64_t c) const {
    const Tensor& bias = norm.gate_bias.value;
    return at(norm.gate)[c] + (bias ? bias.as<T>()[head * size + c] : 0);
  }

  T gate(T input) const {
    return sigmoid(input) * (norm.function == GateFunction::Silu ? input : 1);
  }

  T gate_slope(T input) const {
    return norm.function == GateFunction::Silu ? silu_slope(input)
                                               : sigmoid(input) * sigmoid(-input);
  }

  void backward(const GatedNormBackward& op, T* d_weight) const {
    const Tensor& d_bias = norm.gate_bias.gradient;
    T* d_y = at(op.d_y);
    for (int64_t c = 0; c < size; ++c) {
      const T input = gate_input(c);
      const T d_out = at(op.d_out)[c];
      const T d_ungated = d_out * gate(input);
      at(op.d_gate)[c] = d_out * y[c] * scale * weight[c] * gate_slope(input);
      if (d_bias) d_bias.as<T>()[head * size + c] += at(op.d_gate)[c];
      d_weight[c] += d_ungated * y[c] * scale;
      d_y[c] = d_ungated * weight[c];
    }
    const T along_y = sum(size, [&](int64_t c) { return d_y[c] * y[c] * scale; }) / T(size);
    for (int64_t c = 0; c < size; ++c) d_y[c] = scale * (d_y[c] - y[c] * scale * along_y);
  }
};

}  // namespace

template <class T>
void Ops<T>::operator()(const GatedNormForward& op) const {
  parallel_ranges(op.out.rows, 32, [&](int64_t first, int64_t last) {
    for (int64_t i = first * op.norm.heads(); i < last * op.norm.heads(); ++i) {
      const Head<T> head{op.norm, i / op.norm.heads(), i % op.norm.heads()};
      for (int64_t c = 0; c < head.size; ++c) {
        head.at(op.out)[c] =
            head.y[c] * head.scale * head.weight[c] * head.gate(head.gate_input(c));
      }
    }
  });
}

template <class T>
void Ops<T>::operator()(const GatedNormBackward& op) const {
  const int64_t size = op.norm.head_size();
  std::vector<T> d_weights(op.norm.y.cols);
  parallel_for(op.norm.heads(), [&](int64_t head) {
    for (int64_t row = 0; row < op.d_out.rows; ++row) {
      Head<T>{op.norm, row, head}.backward(op, &d_weights[head * size]);
    }
  });
  add_partial_sums(op.norm.weight.gradient, d_weights.data(), op.norm.heads(), size);
}

RWKVTRAIN_INSTANTIATE(GatedNormForward);
RWKVTRAIN_INSTANTIATE(GatedNormBackward);

}  // namespace rwkvtrain::cpu
