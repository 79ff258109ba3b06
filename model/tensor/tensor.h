#pragma once

#include <cstdint>

#include "base/integers.h"
#include "model/tensor/dtype.h"

namespace rwkvtrain {

// A row-major matrix in a backend's memory, which it does not own. Activations have a row for each
// token. A default Tensor is absent, which is how optional operands are left out.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::F32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;  // elements between rows; only matrix products and the loss allow gaps

  Tensor() = default;
  Tensor(void* address, DType type, int64_t row_count, int64_t col_count)
      : data(address), dtype(type), rows(row_count), cols(col_count), stride(col_count) {}

  explicit operator bool() const { return data != nullptr; }
  int64_t size() const { return rows * cols; }
  int64_t bytes() const { return rows * stride * size_of(dtype); }

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }

  template <class T>
  T* row(int64_t index) const {
    return as<T>() + index * stride;
  }

  Tensor row_range(int64_t first, int64_t count) const {
    if (!*this) return {};
    Tensor part = *this;
    part.data = as<char>() + first * stride * size_of(dtype);
    part.rows = count;
    return part;
  }

  Tensor first_columns(int64_t count) const {
    Tensor part = *this;
    part.cols = count;
    return part;
  }

  // A matrix of another shape that starts `offset` elements into this one.
  Tensor view(int64_t offset, int64_t row_count, int64_t col_count) const {
    if (!*this) return {};
    return {as<char>() + offset * size_of(dtype), dtype, row_count, col_count};
  }
};

}  // namespace rwkvtrain
