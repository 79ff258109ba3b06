#pragma once

#include "cuda/runtime/handles.h"

namespace rwkvtrain::cuda {

inline Owned<cudaEvent_t> make_event(unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "creating an event");
  return {event, cudaEventDestroy};
}

}  // namespace rwkvtrain::cuda
