#pragma once

#include "trainer/checkpoint/manifest.h"
#include "trainer/step/learner.h"

// Decides which steps are skipped. Its state is in Progress, so a resumed run skips the same ones.

namespace rwkvtrain {

// The gradient norm above which the next step is skipped as a spike.
double gradient_norm_limit(const Config& config, const Progress& progress);

// Counts a step that ran under that limit, and logs why it was skipped if it was.
void count_step(const Config& config, const StepResult& result, Progress& progress);

}  // namespace rwkvtrain
