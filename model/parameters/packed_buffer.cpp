#include "model/parameters/packed_buffer.h"

#include <algorithm>

#include "base/errors.h"

namespace rwkvtrain {

PackedLayout::PackedLayout(std::vector<Range> ranges) {
  std::ranges::sort(ranges, {}, &Range::offset);
  for (const Range& range : ranges) {
    if (!ranges_.empty() && ranges_.back().end() == range.offset) {
      ranges_.back().size += range.size;
    } else {
      ranges_.push_back(range);
      offsets_.push_back(size_);
    }
    size_ += range.size;
  }
}

Tensor PackedLayout::part(const Tensor& buffer, const Range& range) const {
  const auto held = std::ranges::upper_bound(ranges_, range.offset, {}, &Range::end);
  if (held == ranges_.end() || held->offset >= range.end()) return {};
  require(held->offset <= range.offset && range.end() <= held->end(),
          "a buffer holds only a part of the range that was asked for");
  return buffer.view(offsets_[held - ranges_.begin()] + range.offset - held->offset, 1, range.size);
}

PackedBuffer::PackedBuffer(Backend& backend, DType dtype, std::vector<Range> ranges)
    : layout(std::move(ranges)) {
  if (layout.size() > 0) buffer = backend.allocate_zeros(dtype, 1, layout.size());
}

}  // namespace rwkvtrain
