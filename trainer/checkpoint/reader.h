#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "trainer/checkpoint/manifest.h"
#include "trainer/step/learner.h"

// Nothing here changes a file. Damage is a DamagedCheckpoint. What need not be damage, such as a
// newer format or a missing permission, is a plain InputError.

namespace rwkvtrain {

struct Checkpoint {
  std::filesystem::path folder;
  Manifest manifest;
};

struct Damage {
  std::filesystem::path folder;
  std::string reason;
};

struct CheckpointSearch {
  std::optional<Checkpoint> newest_intact;
  std::vector<Damage> damaged;  // all that are newer
};

Manifest read_manifest(const std::filesystem::path& folder);
void verify_file(const std::filesystem::path& folder, const ListedFile& file);

// Throws InputError when there are checkpoints and none is intact.
CheckpointSearch search_checkpoints(const std::filesystem::path& run_dir);

// Sets the weights that this rank owns, their optimizer state, and the state of its rows.
void restore(const Checkpoint& checkpoint, Learner& learner);

}  // namespace rwkvtrain
