#pragma once

#include <cstdint>

namespace rwkvtrain::cuda {

// Tells the copy engine (TMA) how to cut an activation into tiles of 64 tokens by 64 channels,
// which lie in shared memory as a Tile does. Beyond a sequence's end, loads give zeros and stores
// write nothing.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

constexpr int kMappedTileSize = 64;
constexpr int kMappedTileBytes = 2 * kMappedTileSize * kMappedTileSize;

struct TileCorner {
  int channel, token, sequence;
};

// For bf16 values of [sequences, time, width]. The map of an absent activation must not be used.
TensorMap map_tiles(const void* activation, int64_t sequences, int64_t time, int64_t width);

}  // namespace rwkvtrain::cuda
