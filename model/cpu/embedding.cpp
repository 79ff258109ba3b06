#include <algorithm>

#include "base/parallel.h"
#include "model/cpu/ops.h"

namespace rwkvtrain::cpu {

template <class T>
void Ops<T>::operator()(const EmbeddingForward& op) const {
  for (int64_t row = 0; row < op.out.rows; ++row) {
    T* out = op.out.row<T>(row);
    std::copy_n(op.table.row<T>(op.tokens.as<int32_t>()[row]), op.out.cols, out);
    if (!op.positions) continue;
    const T* position = op.position_table.row<T>(op.positions.as<int32_t>()[row]);
    for (int64_t c = 0; c < op.out.cols; ++c) out[c] += position[c];
  }
}

template <class T>
void Ops<T>::operator()(const EmbeddingBackward& op) const {
  if (!op.d_table) return;
  // Tasks share out the channels, since rows can hold the same token.
  parallel_ranges(op.d_out.cols, 128, [&](int64_t first, int64_t last) {
    for (int64_t row = 0; row < op.d_out.rows; ++row) {
      T* d_entry = op.d_table.row<T>(op.tokens.as<int32_t>()[row]);
      const T* d_out = op.d_out.row<T>(row);
      for (int64_t c = first; c < last; ++c) d_entry[c] += d_out[c];
    }
  });
}

RWKVTRAIN_INSTANTIATE(EmbeddingForward);
RWKVTRAIN_INSTANTIATE(EmbeddingBackward);

}  // namespace rwkvtrain::cpu
