#pragma once

#include <deque>
#include <filesystem>
#include <vector>

#include "trainer/checkpoint/manifest.h"

namespace rwkvtrain {

// Decides which of a run's checkpoints are deleted, and deletes them. It reads the folder once and
// then follows the saves, so a save costs the same however many checkpoints there are.
class CheckpointRetention {
 public:
  explicit CheckpointRetention(std::filesystem::path run_dir) : run_dir_(std::move(run_dir)) {}

  // Call it after each save.
  void add(const Manifest& saved);

  // Keeps the last `keep`, the milestones, the bests of `progress`, and each checkpoint on which
  // the run once finished. What is not the run's own stays too. A failure is only a warning.
  void prune(int64_t keep, const Progress& progress);

 private:
  struct Recent {
    int64_t step;
    bool is_permanent;
  };

  void track(const Manifest& manifest, bool is_final);
  void track_folder(const Manifest& newest);

  std::filesystem::path run_dir_;
  bool has_read_folder_ = false;
  std::deque<Recent> recent_;   // those that count towards `keep`, oldest first
  std::vector<int64_t> spare_;  // steps that stay only while they are a best
};

}  // namespace rwkvtrain
