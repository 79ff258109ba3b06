#pragma once

#include <span>

#include "cuda/sm90/tensor_map.h"
#include "tests/emulator/emulator.h"

// Hopper's named barriers, bulk copies and warpgroup products. Copies and products happen as late
// as they may, and a load spoils its target as soon as it starts. A kernel that waits here must not
// also use __syncthreads.

namespace emulator {

constexpr size_t kHopperSharedBytes = size_t{227} << 10;

uint32_t shared_address(const void* pointer);

void sync_threads(int barrier, int threads);

void expect_loads(const void* barrier, int loads);
void queue_load(const void* barrier, void* target, size_t bytes, std::function<void()> copy);
void finish_loads(const void* barrier, int parity);
void queue_store(std::function<void()> copy);
void finish_stores();

void load_tile(void* target, const rwkvtrain::cuda::TensorMap& map, rwkvtrain::cuda::TileCorner at);
void store_tile(const rwkvtrain::cuda::TensorMap& map, rwkvtrain::cuda::TileCorner at,
                const void* source);

struct Descriptor {
  uint64_t bits;
  bool transposed;
};

void queue_product(std::span<float> sums, Descriptor a, Descriptor b, bool add);
void queue_product(std::span<float> sums, const uint32_t (&a)[4], Descriptor b);
void commit_products();
void finish_products(size_t groups_left_pending);

}  // namespace emulator
