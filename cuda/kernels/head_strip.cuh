#pragma once

#include "cuda/kernels/common.cuh"
#include "cuda/layout.h"

// For kernels in which a thread processes eight channels of one head, over a strip of consecutive
// rows.

namespace rwkvtrain::cuda {

constexpr int kStripThreads = 64;

// One thread's channels and rows. Neighbouring lanes hold the rest of the head. A lane that only
// pads a head or a warp is not `real`: it reads zeros and writes nothing.
struct HeadStrip {
  int lanes;
  int head;
  int within;  // the first channel, in the head
  bool real_head;
  bool real;
  int first_row;
  int end_row;

  DEVICE HeadStrip(int rows, int heads, int head_size) : lanes(lanes_in_head(head_size)) {
    const int slot = static_cast<int>(blockIdx.y) * kStripThreads + thread_index();
    real_head = slot / lanes < heads;
    head = real_head ? slot / lanes : 0;
    within = 8 * (slot % lanes);
    real = real_head && within < head_size;
    first_row = static_cast<int>(blockIdx.x) * kHeadStripRows;
    end_row = min(first_row + kHeadStripRows, rows);
  }

  DEVICE bool leads() const { return real && within == 0; }
  DEVICE float head_sum(const Vec8& values) const { return sum_lanes(sum(values), lanes); }

  // These take a pointer to the head's first channel.
  template <class T>
  DEVICE void prefetch(const T* start) const {
    if (real) cuda::prefetch(start + within);
  }

  template <class T>
  DEVICE Vec8 load(const T* start) const {
    return real ? cuda::load(start + within) : Vec8(0);
  }

  template <class T>
  DEVICE void store(T* start, const Vec8& values) const {
    if (real) cuda::store(start + within, values);
  }
};

inline dim3 head_strip_grid(int64_t rows, int64_t heads, int64_t head_size) {
  require(head_size % 8 == 0 && head_size > 0 && head_size <= kMaxHeadSize,
          "no kernel takes heads of this size");
  return checked_grid(ceil_div(rows, kHeadStripRows),
                      ceil_div(heads * lanes_in_head(static_cast<int>(head_size)), kStripThreads));
}

}  // namespace rwkvtrain::cuda
