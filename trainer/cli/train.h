#pragma once

#include "trainer/dist/launch.h"

namespace rwkvtrain {

struct TrainOptions {
  ConfigSource config;
  RankOptions ranks;
};

int run_train(const TrainOptions& options);

}  // namespace rwkvtrain
