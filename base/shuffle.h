#pragma once

#include <bit>
#include <cstdint>

#include "base/random.h"

namespace rwkvtrain {

// The position of one item in a shuffle of `count` items, computed without a table: a Feistel
// network permutes the next power of four, and is applied again until the result is in range.
inline int64_t shuffled(int64_t item, int64_t count, const Random& shuffle) {
  constexpr uint64_t kRounds = 8;
  const auto half_bits = (std::bit_width(static_cast<uint64_t>(count)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  uint64_t value = item;
  do {
    for (uint64_t round = 0; round < kRounds; ++round) {
      const uint64_t low = value & mask;
      const uint64_t noise = shuffle.fork(round).fork(low).next();
      value = low << half_bits | (((value >> half_bits) ^ noise) & mask);
    }
  } while (value >= static_cast<uint64_t>(count));
  return static_cast<int64_t>(value);
}

}  // namespace rwkvtrain
