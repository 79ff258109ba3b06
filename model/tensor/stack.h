#pragma once

#include <algorithm>
#include <cstdint>

#include "base/require.h"
#include "model/tensor/tensor.h"

namespace rwkvtrain {

// Hands out activations from one region, so that a step asks the driver for nothing and meets the
// same addresses every time.
class Stack {
 public:
  // Frees, when it ends, all that was pushed since it began.
  class Scope {
   public:
    explicit Scope(Stack& stack) : stack_(stack), top_(stack.top_) {}
    ~Scope() { stack_.top_ = top_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Stack& stack_;
    int64_t top_;
  };

  explicit Stack(const Tensor& region) : base_(region.as<char>()), capacity_(region.bytes()) {}

  Tensor push(DType dtype, int64_t rows, int64_t cols) {
    const int64_t start = top_;
    top_ += round_up(rows * cols * size_of(dtype), kAlignment);
    require(top_ <= capacity_, "the step needs more memory than was planned");
    peak_ = std::max(peak_, top_);
    return {base_ + start, dtype, rows, cols};
  }

  Tensor push_like(const Tensor& other) { return push(other.dtype, other.rows, other.cols); }

  int64_t peak() const { return peak_; }

 private:
  static constexpr int64_t kAlignment = 256;  // what cuBLAS's fastest kernels ask for

  char* base_;
  int64_t capacity_;
  int64_t top_ = 0;
  int64_t peak_ = 0;
};

}  // namespace rwkvtrain
