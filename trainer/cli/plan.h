#pragma once

#include <string>

#include "trainer/dist/launch.h"

namespace rwkvtrain {

struct PlanOptions {
  ConfigSource config;
  std::string card;  // empty for this machine's device
  RankOptions ranks;
  bool json = false;
};

int run_plan(const PlanOptions& options);

}  // namespace rwkvtrain
