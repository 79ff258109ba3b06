#include <algorithm>
#include <vector>

#include "base/parallel.h"
#include "model/cpu/ops.h"

namespace rwkvtrain::cpu {
namespace {

constexpr int64_t kRowsInTask = 32;

// One query head's part of the operands. Keys are numbered by their row in `keys_and_values`.
template <class T>
struct HeadView {
  const Attention& attention;
  Tensor keys_and_values;
  int64_t head;
  int64_t size = attention.head_size;
  int64_t kv_column = head / attention.group() * size;
  T scale = 1 / std::sqrt(T(size));

  T* of(const Tensor& by_head, int64_t row) const { return by_head.row<T>(row) + head * size; }
  T* key_in(const Tensor& kv, int64_t key) const { return kv.row<T>(key) + kv_column; }
  T* value_in(const Tensor& kv, int64_t key) const {
    return key_in(kv, key) + attention.kv_width();
  }

  T dot(const T* a, const T* b) const {
    return sum(size, [&](int64_t c) { return a[c] * b[c]; });
  }

  void add(T* target, T factor, const T* source) const {
#pragma omp simd
    for (int64_t c = 0; c < size; ++c) target[c] += factor * source[c];
  }

  T score(int64_t row, int64_t key) const {
    return scale * dot(of(attention.qkv, row), key_in(keys_and_values, key));
  }
};

// The keys and values in a tensor that is laid out as qkv.
Tensor without_queries(const Attention& attention, const Tensor& qkv) {
  Tensor rest = qkv.view(attention.out.cols, qkv.rows, 2 * attention.kv_width());
  rest.stride = qkv.stride;
  return rest;
}

// Returns the log of the softmax's denominator.
template <class T>
T attend(const HeadView<T>& head, int64_t row, int64_t first_key, std::vector<T>& scores) {
  for (int64_t i = 0; i < std::ssize(scores); ++i) scores[i] = head.score(row, first_key + i);
  const T peak = *std::max_element(scores.begin(), scores.end());
  double total = 0;
  for (T& score : scores) total += score = std::exp(score - peak);
  T* out = head.of(head.attention.out, row);
  std::fill_n(out, head.size, T(0));
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    head.add(out, scores[i] / T(total), head.value_in(head.keys_and_values, first_key + i));
  }
  return peak + T(std::log(total));
}

// Adds one query's share to all three gradients.
template <class T>
void attend_backward(const AttentionBackward& op, const HeadView<T>& head, int64_t row,
                     int64_t first_key) {
  const Attention& attention = op.attention;
  const Tensor& kv = head.keys_and_values;
  const Tensor d_kv = without_queries(attention, op.d_qkv);
  const T* d_out = head.of(op.d_out, row);
  const T log_sum = attention.log_sums.row<T>(head.head)[row];
  const T mean_d_weight = head.dot(d_out, head.of(attention.out, row));
  for (int64_t key = first_key; key <= row; ++key) {
    const T weight = std::exp(head.score(row, key) - log_sum);
    const T d_weight = head.dot(d_out, head.value_in(kv, key));
    const T d_product = head.scale * weight * (d_weight - mean_d_weight);
    head.add(head.value_in(d_kv, key), weight, d_out);
    head.add(head.key_in(d_kv, key), d_product, head.of(attention.qkv, row));
    head.add(head.of(op.d_qkv, row), d_product, head.key_in(kv, key));
  }
}

}  // namespace

template <class T>
void Ops<T>::operator()(const NumberPositions& op) const {
  int32_t* positions = op.positions.as<int32_t>();
  for (int64_t row = 0; row < op.sequences.rows(); ++row) {
    const bool starts = row % op.sequences.time == 0 || resets_at(op.sequences, row);
    positions[row] = starts ? 0 : positions[row - 1] + 1;
  }
}

template <class T>
void Ops<T>::operator()(const Rotate& op) const {
  parallel_ranges(op.values.rows, kRowsInTask, [&](int64_t first, int64_t last) {
    for (int64_t pair = 0; pair < op.head_size; pair += 2) {
      const double frequency = std::pow(kRotaryBase, -double(pair) / double(op.head_size));
      for (int64_t row = first; row < last; ++row) {
        const double angle = (op.backward ? -1 : 1) * op.positions.as<int32_t>()[row] * frequency;
        const T cosine = T(std::cos(angle));
        const T sine = T(std::sin(angle));
        T* values = op.values.row<T>(row);
        for (int64_t c = pair; c < op.width; c += op.head_size) {
          const T x = values[c];
          values[c] = x * cosine - values[c + 1] * sine;
          values[c + 1] = x * sine + values[c + 1] * cosine;
        }
      }
    }
  });
}

template <class T>
void Ops<T>::operator()(const AttentionForward& op) const {
  const Attention& attention = op.attention;
  const int64_t rows = attention.out.rows;
  const int32_t* positions = attention.positions.as<int32_t>();
  const Tensor fresh = without_queries(attention, attention.qkv);
  if (op.cache) (*this)(Copy{op.cache.row_range(positions[0], rows), fresh});

  const int64_t strips = ceil_div(rows, kRowsInTask);
  parallel_for(attention.heads() * strips, [&](int64_t task) {
    const HeadView<T> head{attention, op.cache ? op.cache : fresh, task / strips};
    const int64_t first = task % strips * kRowsInTask;
    std::vector<T> scores;
    for (int64_t row = first; row < std::min(rows, first + kRowsInTask); ++row) {
      scores.resize(positions[row] + 1);
      const T log_sum = attend(head, row, op.cache ? 0 : row - positions[row], scores);
      if (attention.log_sums) attention.log_sums.row<T>(head.head)[row] = log_sum;
    }
  });
}

template <class T>
void Ops<T>::operator()(const AttentionBackward& op) const {
  const Attention& attention = op.attention;
  std::vector<int64_t> starts;
  for (int64_t row = 0; row < attention.out.rows; ++row) {
    if (attention.positions.as<int32_t>()[row] == 0) starts.push_back(row);
  }
  const int64_t documents = std::ssize(starts);
  starts.push_back(attention.out.rows);

  (*this)(Zero{op.d_qkv});
  // A task takes one document and the heads that share their keys, so no two add to one value.
  const int64_t group = attention.group();
  parallel_for(attention.heads() / group * documents, [&](int64_t task) {
    const int64_t document = task % documents;
    for (int64_t member = 0; member < group; ++member) {
      const HeadView<T> head{attention, without_queries(attention, attention.qkv),
                             task / documents * group + member};
      for (int64_t row = starts[document]; row < starts[document + 1]; ++row) {
        attend_backward(op, head, row, starts[document]);
      }
    }
  });
}

RWKVTRAIN_INSTANTIATE(NumberPositions);
RWKVTRAIN_INSTANTIATE(Rotate);
RWKVTRAIN_INSTANTIATE(AttentionForward);
RWKVTRAIN_INSTANTIATE(AttentionBackward);

}  // namespace rwkvtrain::cpu
