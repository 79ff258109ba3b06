#pragma once

#include <cstdint>
#include <optional>

#include "data/prepare/options.h"

namespace rwkvtrain {

struct PrepareCommandOptions : PrepareOptions {
  std::optional<int> threads;  // absent for all cores
  bool json = false;
};

int run_prepare(const PrepareCommandOptions& options);

}  // namespace rwkvtrain
