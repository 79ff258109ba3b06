#pragma once

#include <optional>

#include "trainer/checkpoint/reader.h"

// Configs of one name share a default run.dir. The folder belongs to the config that made the run,
// so that another cannot resume that run, and delete its checkpoints, by accident.

namespace rwkvtrain {

// The owner to record when `config` resumes this checkpoint, whose own config is `saved`. Throws
// InputError if run.dir was left to its default and the run is another config's.
std::optional<ConfigIdentity> owner_after_resume(const Config& config, const Checkpoint& checkpoint,
                                                 const Config& saved);

}  // namespace rwkvtrain
