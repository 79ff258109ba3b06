#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

// Runs CUDA kernels, compiled as plain C++, on the CPU, so that a machine without a GPU can test
// them. Each thread of a block is a fiber. A warp runs as far ahead of the others as barriers let
// it, fresh memory holds NaNs, and asynchronous copies land as late as they may, so that a missing
// barrier or wait shows as a wrong result.

struct dim3 {  // NOLINT(readability-identifier-naming)
  unsigned x, y, z;
  dim3(unsigned x_size = 1, unsigned y_size = 1, unsigned z_size = 1)  // NOLINT: as CUDA's
      : x(x_size), y(y_size), z(z_size) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;  // NOLINT(readability-identifier-naming)

namespace emulator {

void run_grid(dim3 blocks, dim3 threads, size_t shared_bytes, const std::function<void()>& kernel);

[[noreturn]] void fail(const char* what);

// The default is what an RTX 3090 or 4090 allows.
void* dynamic_shared_memory(size_t allowed_bytes = size_t{99} << 10);
void wait_for_block();

// Each lane offers a value, and sees those of its whole warp until its next exchange.
using Offer = std::array<uint32_t, 8>;
const std::array<Offer, 32>& exchange(Offer offer);

inline unsigned lane() { return threadIdx.x % 32; }

template <class T>
Offer to_offer(const T& value) {
  Offer offer{};
  std::memcpy(offer.data(), &value, sizeof(T));
  return offer;
}

template <class T>
T from_offer(const Offer& offer) {
  T value;
  std::memcpy(&value, offer.data(), sizeof(T));
  return value;
}

void queue_copy(void* target, const void* source);
void commit_copies();
void finish_copies(size_t groups_left_pending);

}  // namespace emulator
