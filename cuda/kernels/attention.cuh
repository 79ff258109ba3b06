#pragma once

#include <cmath>

#include "cuda/kernels/attention_layout.h"
#include "cuda/kernels/common.cuh"

// What the attention kernels share. Scores are kept in base 2, for the card's exponential.

namespace rwkvtrain::cuda {

// Below every score, but finite, so that a row which has seen no key yet makes no NaN.
constexpr float kNoPeak = -1e30F;

// Keys are numbered by their row in the cache, or without one by their row in qkv.
template <class T>
struct AttentionArgs {
  const int32_t* positions;
  const T* qkv;
  const T* keys;
  T* out;
  float* log_sums;
  int rows, heads, head_size, group, width, kv_width, qkv_stride, key_stride;
  bool cached;
  float scale;

  explicit AttentionArgs(const Attention& attention, const Tensor& cache = {})
      : positions(attention.positions.as<int32_t>()),
        qkv(attention.qkv.as<T>()),
        keys(cache ? cache.as<T>() : qkv + attention.out.cols),
        out(attention.out.as<T>()),
        log_sums(attention.log_sums.as<float>()),
        rows(static_cast<int>(attention.out.rows)),
        heads(static_cast<int>(attention.heads())),
        head_size(static_cast<int>(attention.head_size)),
        group(static_cast<int>(attention.group())),
        width(static_cast<int>(attention.out.cols)),
        kv_width(static_cast<int>(attention.kv_width())),
        qkv_stride(static_cast<int>(attention.qkv.stride)),
        key_stride(cache ? static_cast<int>(cache.stride) : qkv_stride),
        cached(static_cast<bool>(cache)),
        scale(1 / std::sqrt(static_cast<float>(head_size))) {}

  // A row index past the end is clamped to the last row, and its results are dropped.
  DEVICE int clamped(int row) const { return min(row, rows - 1); }

  // A row's first and last visible keys never decrease from one row to the next.
  DEVICE int last_key(int row) const { return cached ? positions[clamped(row)] : clamped(row); }
  DEVICE int first_key(int row) const { return last_key(row) - positions[clamped(row)]; }

  DEVICE int64_t query_offset(int row, int head) const {
    return int64_t{clamped(row)} * qkv_stride + head * head_size;
  }
  DEVICE int64_t out_offset(int row, int head) const {
    return int64_t{clamped(row)} * width + head * head_size;
  }
  // A key's offset from `keys`. Its value lies kv_width elements further on.
  DEVICE int64_t key_offset(int key, int kv_head) const {
    return int64_t{key} * key_stride + kv_head * head_size;
  }
  DEVICE float& log_sum(int row, int head) const {
    return log_sums[int64_t{head} * rows + clamped(row)];
  }
};

// The portable kernels give a head of one row to a team of neighbouring lanes, eight channels each.
// A team's size is a power of two, so its last lanes may be idle.
inline int team_size(int64_t head_size) {
  int lanes = 1;
  while (8 * lanes < head_size) lanes *= 2;
  return lanes;
}

struct Team {
  int lanes;
  bool active;
  int channel;  // an idle lane reads the first eight

  DEVICE Team(int size, int head_size)
      : lanes(size),
        active(8 * (thread_index() & (size - 1)) < head_size),
        channel(active ? 8 * (thread_index() & (size - 1)) : 0) {}

  DEVICE int index() const { return thread_index() / lanes; }  // in the block
  DEVICE bool leads() const { return active && channel == 0; }
  DEVICE float dot(const Vec8& a, const Vec8& b) const {
    return sum_lanes(active ? sum(a * b) : 0, lanes);
  }
};

// An online softmax: a weighted sum of values, with a running maximum of the scores.
struct OnlineSoftmax {
  float peak = kNoPeak;
  float total = 0;
  Vec8 weighted = 0;

  DEVICE void raise_peak(float candidate) {
    const float higher = fmaxf(peak, candidate);
    const float shrink = fast_exp2(peak - higher);
    peak = higher;
    total *= shrink;
    weighted = weighted * shrink;
  }

  // The score must not exceed the running maximum. A score of minus infinity adds nothing.
  DEVICE void add(float score, const Vec8& value) {
    const float weight = fast_exp2(score - peak);
    total += weight;
    weighted += value * weight;
  }

  DEVICE Vec8 result() const { return weighted * (1 / total); }
  DEVICE float log2_sum() const { return peak + log2f(total); }
};

// Adds kKeys keys to the online softmax, loading them all at once. key_at(i) must be readable even
// where sees(i) is false.
template <int kKeys, class T, class KeyAt, class Sees>
DEVICE void attend_to_keys(OnlineSoftmax& softmax, const AttentionArgs<T>& args, const Team& team,
                           const Vec8& query, KeyAt key_at, Sees sees) {
  Packed<T> keys[kKeys];
  Packed<T> values[kKeys];
#pragma unroll
  for (int i = 0; i < kKeys; ++i) {
    const T* key = key_at(i) + team.channel;
    keys[i] = fetch(key);
    values[i] = fetch(key + args.kv_width);
  }
  float scores[kKeys];
  float highest = kNoPeak;
#pragma unroll
  for (int i = 0; i < kKeys; ++i) {
    const float score = team.dot(query, keys[i].unpack()) * (args.scale * kLog2E);
    scores[i] = sees(i) ? score : -INFINITY;
    highest = fmaxf(highest, scores[i]);
  }
  softmax.raise_peak(highest);
#pragma unroll
  for (int i = 0; i < kKeys; ++i) softmax.add(scores[i], values[i].unpack());
}

// Copies the rows' keys and values into the cache, if there is one.
void append_to_cache(const AttentionForward& op, const Queue& queue);

// Runs attention for one token against the cache, where AttentionDecodeLayout::serves is true.
void launch_decode(const AttentionForward& op, const Queue& queue);

}  // namespace rwkvtrain::cuda
