#pragma once

#include <optional>

#include "trainer/checkpoint/manifest.h"

// The learning rate of a run whose schedule may be changed by a resume. It is built on
// learning_rate() alone, so it holds for any shape of schedule.

namespace rwkvtrain {

// The rate of the step that follows `progress`. After an anchor it starts at the anchor's rate, and
// either warms up to the config's schedule or decays to optimizer.lr_final in that schedule's
// shape.
double next_learning_rate(const Config& config, const Progress& progress);

// The anchor that keeps the rate from jumping when a checkpoint of `saved` goes on under `config`.
// It is the checkpoint's own if the rate would not jump, and none if optimizer.lr was changed.
std::optional<RateAnchor> anchor_for_resume(const Config& saved, const Config& config,
                                            const Progress& progress);

}  // namespace rwkvtrain
