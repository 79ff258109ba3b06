#pragma once

#include <string>
#include <vector>

#include "trainer/checkpoint/manifest.h"
#include "trainer/config/keys.h"

// Training settings are the keys that decide what a run learns. The others say where and how fast
// it runs, and what it reports and keeps. Paths are not among them: their content is compared.

namespace rwkvtrain {

// The training settings in which `config` differs from a checkpoint's. `auto` matches any value.
std::vector<Difference> training_changes(const Config& saved, const Config& config);

// "optimizer.lr is 0.001, but the checkpoint has 0.003; train.batch is ..."
std::string describe_changes(const std::vector<Difference>& changes);

// Provenance::run_id for a run that starts here. Runs that start alike get the same.
uint64_t identify_run(const Manifest& start);

}  // namespace rwkvtrain
