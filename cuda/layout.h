#pragma once

#include <cstdint>

#include "model/ops/op.h"

// What the *_layout.h files share. A layout says how a kernel divides its work, and where each
// array lies in its workspace and in what it saves for the backward pass. Layouts include nothing
// of CUDA, so that the memory plan can use the same numbers as the kernels. They must not depend on
// the card, so that sums have the same order on all cards, and fewer sequences must never need more
// memory.

namespace rwkvtrain::cuda {

// Places arrays end to end in a region of memory. With a null region, it only counts their bytes.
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

// The number of streams on which independent matrix products run, each with its own workspace.
constexpr int kMatmulStreams = 4;
constexpr int64_t kBlasWorkspaceBytes = int64_t{32} << 20;

constexpr int kSumOfSquaresBlocks = 2048;
constexpr int kValuesInMuonBlock = 8192;  // each block leaves a sum of their squares

// The length of a strip in the kernels that use HeadStrip. A strip is a run of consecutive rows
// that one thread or block processes in a loop, and that yields one partial sum of a parameter's
// gradient.
constexpr int kHeadStripRows = 32;

}  // namespace rwkvtrain::cuda
