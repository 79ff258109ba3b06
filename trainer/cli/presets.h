#pragma once

#include <string>

namespace rwkvtrain {

struct PresetsOptions {
  std::string name;  // empty to list them all
};

int run_presets(const PresetsOptions& options);

}  // namespace rwkvtrain
