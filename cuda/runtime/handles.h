#pragma once

#include <memory>
#include <type_traits>

#include "cuda/status.h"

namespace rwkvtrain::cuda {

// Owns one of CUDA's or cuBLAS's opaque pointers.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

inline Owned<cudaStream_t> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return {stream, cudaStreamDestroy};
}

// Returns null when the card is out of memory.
inline std::shared_ptr<void> try_allocate(int64_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // clears the error, which the next launch would report
    return {};
  }
  check(status, "allocating memory");
  return {memory, cudaFree};
}

}  // namespace rwkvtrain::cuda
