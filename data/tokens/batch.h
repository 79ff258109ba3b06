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
  // Of packed documents, 1 at each position where one starts. Otherwise empty.
  std::vector<uint8_t> resets;
  // Where rows carry their state from batch to batch, those that start from zero in this one.
  std::vector<int64_t> restarted_rows;
};

}  // namespace rwkvtrain
