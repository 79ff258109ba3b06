#pragma once

#include "cuda/sm80/ptx.cuh"
#include "tests/emulator/hopper.h"

// The instructions as the PTX manual describes them.

namespace rwkvtrain::cuda::ptx {

template <class Layout>
Layout& tile_aligned_shared() {
  return *static_cast<Layout*>(emulator::dynamic_shared_memory(emulator::kHopperSharedBytes));
}

using emulator::shared_address;
using emulator::sync_threads;

inline bool elect_lane() { return emulator::lane() == 0; }

inline uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const auto byte = static_cast<uint32_t>(bytes >> 8 * (selector & 7) & 255);
    result |= ((selector & 8) != 0 ? (byte >> 7) * 255 : byte) << 8 * i;
  }
  return result;
}

inline void publish_shared() {}

struct alignas(8) LoadBarrier {
  uint64_t bits;
};

inline void initialize(LoadBarrier& barrier, int loads) { emulator::expect_loads(&barrier, loads); }

inline void wait_for_loads(LoadBarrier& barrier, int phase) {
  emulator::finish_loads(&barrier, phase & 1);
}

inline void load_tile(void* target, const TensorMap& map, TileCorner at, LoadBarrier& barrier) {
  emulator::queue_load(&barrier, target, kMappedTileBytes,
                       [=] { emulator::load_tile(target, map, at); });
}

inline void load_bytes(void* target, const void* source, int bytes, LoadBarrier& barrier) {
  emulator::queue_load(&barrier, target, bytes, [=] { std::memcpy(target, source, bytes); });
}

inline void prefetch_tile(const TensorMap& /*map*/, TileCorner /*at*/) {}
inline void prefetch_bytes(const void* /*source*/, int /*bytes*/) {}

inline void store_tile(const TensorMap& map, TileCorner at, const void* source) {
  emulator::queue_store([=] { emulator::store_tile(map, at, source); });
}

inline void store_bytes(void* target, const void* source, int bytes) {
  emulator::queue_store([=] { std::memcpy(target, source, bytes); });
}

inline void wait_for_stores() { emulator::finish_stores(); }

inline void pin(float& /*value*/) {}
inline void pin(uint32_t& /*value*/) {}
inline int unhoisted(int value) { return value; }
inline void begin_products() {}
inline void commit_products() { emulator::commit_products(); }

template <int kPending>
void wait_for_products() {
  emulator::finish_products(kPending);
}

template <bool kTransposeA, bool kTransposeB, int kSums>
void warpgroup_multiply(float (&sums)[kSums], uint64_t a, uint64_t b, bool add) {
  emulator::queue_product({sums, kSums}, emulator::Descriptor{a, kTransposeA}, {b, kTransposeB},
                          add);
}

template <bool kTransposeB, int kSums>
void warpgroup_multiply(float (&sums)[kSums], const uint32_t (&a)[4], uint64_t b) {
  emulator::queue_product({sums, kSums}, a, {b, kTransposeB});
}

}  // namespace rwkvtrain::cuda::ptx
