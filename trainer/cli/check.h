#pragma once

#include <string>

#include "trainer/config/config.h"

namespace rwkvtrain {

struct CheckOptions {
  ConfigSource config;
  std::string model;
  std::string expected;
  std::string dump;
  bool force = false;
};

int run_check(const CheckOptions& options);

}  // namespace rwkvtrain
