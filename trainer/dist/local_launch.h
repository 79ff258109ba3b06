#pragma once

#include <functional>

#include "trainer/dist/rendezvous.h"

namespace rwkvtrain {

// Forks `count` ranks that meet on loopback, forwards stop signals to them, and waits for all of
// them. It returns in every process: in a rank, with the status from `run_rank`. The process must
// not yet have started a thread or used CUDA.
int launch_locally(int count, const std::function<int(Rendezvous&)>& run_rank);

}  // namespace rwkvtrain
