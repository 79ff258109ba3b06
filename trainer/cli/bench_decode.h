#pragma once

#include "trainer/cli/bench.h"

namespace rwkvtrain {

// bench --decode: times what `generate` does, on random weights and with no early end.
int run_bench_decode(const BenchOptions& options);

}  // namespace rwkvtrain
