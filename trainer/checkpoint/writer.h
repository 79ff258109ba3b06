#pragma once

#include <filesystem>

#include "trainer/checkpoint/reader.h"
#include "trainer/checkpoint/snapshot.h"

// All that changes a run's checkpoints folder. Each change is one rename, so a kill or a power cut
// at any moment leaves every step-N complete.

namespace rwkvtrain {

// Every rank writes its shard, and rank 0 completes the checkpoint once all have, filling in the
// manifest's files. On return it is on the disk. Throws RunError.
void write_checkpoint(const std::filesystem::path& run_dir, const Snapshot& snapshot,
                      Manifest manifest, RankGroup& group);

// Renames it first, so that a kill leaves no part of it under its own name.
void remove_checkpoint(const std::filesystem::path& folder);

// Logs the damage, and renames the checkpoint so that it is neither read nor deleted.
void set_aside(const Damage& damage);

// Deletes what a killed process left half written or half deleted.
void remove_unfinished(const std::filesystem::path& run_dir);

}  // namespace rwkvtrain
