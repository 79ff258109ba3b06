#include <algorithm>

#include "base/parallel.h"
#include "model/cpu/gelu.h"

namespace rwkvtrain::cpu {

template <class T>
void Ops<T>::operator()(const BiasForward& op) const {
  const int64_t width = op.values.cols;
  parallel_ranges(op.values.rows, 32, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      T* values = op.values.row<T>(row);
      for (int64_t c = 0; c < width; ++c) values[c] += op.bias.as<T>()[c];
      if (op.gelu) std::transform(values, values + width, op.gelu.row<T>(row), gelu<T>);
    }
  });
}

template <class T>
void Ops<T>::operator()(const BiasBackward& op) const {
  // Tasks share out the channels, since every row adds to the bias's gradient.
  parallel_ranges(op.gradient.cols, 128, [&](int64_t first, int64_t last) {
    for (int64_t row = 0; row < op.gradient.rows; ++row) {
      T* gradient = op.gradient.row<T>(row);
      for (int64_t c = first; c < last; ++c) {
        if (op.before_gelu) gradient[c] *= gelu_slope(op.before_gelu.row<T>(row)[c]);
        if (op.d_bias) op.d_bias.as<T>()[c] += gradient[c];
      }
    }
  });
}

RWKVTRAIN_INSTANTIATE(BiasForward);
RWKVTRAIN_INSTANTIATE(BiasBackward);

}  // namespace rwkvtrain::cpu
