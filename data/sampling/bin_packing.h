#pragma once

#include <cstdint>
#include <vector>

namespace rwkvtrain {

// The lengths that share a row, and how many rows are filled that way.
struct RowPattern {
  std::vector<int32_t> lengths;
  int64_t rows = 0;
};

// Packs items into as few rows as it quickly can. counts[n] is the number of items of length n, and
// a row holds counts.size() - 1. The time depends on the number of different lengths, not of items.
// Checkpoints store only a row's number: changing the result would move their runs in the data.
std::vector<RowPattern> pack_lengths(const std::vector<int64_t>& counts);

int64_t count_rows(const std::vector<RowPattern>& patterns);

}  // namespace rwkvtrain
