#pragma once

#include "model/ops/common.h"

namespace rwkvtrain {

// Numbers the rows of each document from 0. A document starts with its sequence, or at a reset.
struct NumberPositions {
  Sequences sequences;
  Tensor positions;  // I32, one a row
};

constexpr double kRotaryBase = 10000;

// Rotary positions, in place. In each head, channels 2 i and 2 i + 1 turn by the angle
//   position * kRotaryBase^(-2 i / head_size)
struct Rotate {
  Tensor values;
  Tensor positions;
  int64_t width = 0;  // only the first `width` columns are rotated
  int64_t head_size = 0;
  bool backward = false;  // rotates by the opposite angle, for the backward pass
};

// Causal attention. A row sees itself and the `position` rows before it, which are its document:
//   out = softmax(q k^T / sqrt(head_size)) v
// Query head h uses key and value head h / group().
struct Attention {
  int64_t head_size = 0;
  Tensor positions;
  Tensor qkv;  // in each row the queries, the keys and the values
  Tensor out;
  Tensor log_sums;  // wide, [heads, rows]: the softmax's log denominators, for backward

  int64_t heads() const { return out.cols / head_size; }
  int64_t kv_width() const { return (qkv.cols - out.cols) / 2; }
  int64_t group() const { return out.cols / kv_width(); }
};

struct AttentionForward {
  Attention attention;
  // Optional [capacity, 2 * kv_width]: the keys and values of one document, by position. The rows
  // continue that document, and their keys and values are added to the cache. `log_sums` is then
  // absent.
  Tensor cache;
};

struct AttentionBackward {
  Attention attention;
  Tensor d_out;
  Tensor d_qkv;
};

}  // namespace rwkvtrain
