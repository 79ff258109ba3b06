#pragma once

#include <vector>

#include "model/ops/backend.h"
#include "model/parameters/table.h"

namespace rwkvtrain {

// Lays some ranges of a table's flat layout end to end, for a buffer that needs no room for the
// others: a rank's share of the optimizer state, for example.
class PackedLayout {
 public:
  // The ranges may come in any order, and must not overlap.
  explicit PackedLayout(std::vector<Range> ranges = {});

  int64_t size() const { return size_; }
  // In the order of the layout, with ranges that touch joined into one.
  const std::vector<Range>& ranges() const { return ranges_; }

  // A range's values in a buffer that is packed this way, as one row. The result is absent if this
  // layout leaves the range out.
  Tensor part(const Tensor& buffer, const Range& range) const;

 private:
  std::vector<Range> ranges_;
  std::vector<int64_t> offsets_;  // of each range in the buffer
  int64_t size_ = 0;
};

// Device memory for a PackedLayout, zero at first. Copies share the memory.
struct PackedBuffer {
  PackedLayout layout;
  Buffer buffer;  // absent if the layout is empty

  PackedBuffer() = default;
  PackedBuffer(Backend& backend, DType dtype, std::vector<Range> ranges);

  Tensor part(const Range& range) const { return layout.part(buffer, range); }
};

}  // namespace rwkvtrain
