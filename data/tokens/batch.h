#pragma once

#include <cstdint>
#include <vector>

namespace rwkvtrain {

constexpr int32_t kNoTarget = -1;

// The sequences of one step, each of `context` positions, one after another.
struct Batch {
  int64_t sequences = 0;
  int64_t context = 0;
  std::vector<int32_t> inputs;   // every one inside the vocabulary, padding too
  std::vector<int32_t> targets;  // kNoTarget where a position does not count
  // In the packed order, 1 at each position where a document starts. Otherwise empty.
  std::vector<uint8_t> resets;
  // When state is carried from batch to batch: the rows that start from a zero state in this one.
  std::vector<int64_t> restarted_rows;
};

}  // namespace rwkvtrain
