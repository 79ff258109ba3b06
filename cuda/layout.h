#pragma once

#include <cstdint>

#include "model/ops/op.h"

// How the kernels cut up their work, and so how they lay out what they save and their workspace.
// No CUDA here: the memory plan reads the same numbers as the kernels. None depends on the card, so
// the order of every sum is the same on all of them. Fewer sequences never need more memory.

namespace rwkvtrain::cuda {

// Lays tensors end to end in a region; with no region, only counts.
class WorkspaceAllocator {
 public:
  explicit WorkspaceAllocator(void* base) : base_(static_cast<char*>(base)) {}

  template <class T>
  T* take(int64_t count) {
    char* start = base_ != nullptr ? base_ + bytes_ : nullptr;
    bytes_ += round_up(count * static_cast<int64_t>(sizeof(T)), 256);
    return reinterpret_cast<T*>(start);
  }

  int64_t bytes() const { return bytes_; }

 private:
  char* base_;
  int64_t bytes_ = 0;
};

// Independent matrix products run side by side on so many streams, each with its own workspace.
constexpr int kMatmulStreams = 4;
constexpr int64_t kBlasWorkspaceBytes = int64_t{32} << 20;

constexpr int kSumOfSquaresBlocks = 2048;

// Rows that one thread walks in the kernels which work a head at a time.
constexpr int kHeadStripRows = 32;

}  // namespace rwkvtrain::cuda
