#pragma once

#include <string>

#include "model/ops/backend.h"
#include "trainer/check/problem.h"

namespace rwkvtrain::check {

// The time, threads and memory that a check may use on the CPU.
struct Budget {
  double seconds = 60;
  int threads = 1;
  int64_t memory_bytes = 0;
};

struct Sizing {
  Problem problem;
  DType reference_dtype = DType::F64;
  std::string cuts;  // "train.batch from 16 to 2, ..."; empty when nothing was cut
};

// Cuts a problem down to the budget and to the tested device's memory: first the batch and the
// context, then the layers, the vocabulary and the FFN, and the width last of all. A model or
// tokens that came from a file stay whole. Throws InputError when even the smallest does not fit in
// memory.
Sizing cut_to_fit(const Problem& wanted, const DeviceInfo& tested, const Budget& budget);

}  // namespace rwkvtrain::check
