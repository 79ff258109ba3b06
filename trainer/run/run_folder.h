#pragma once

#include <filesystem>
#include <vector>

#include "trainer/checkpoint/reader.h"
#include "trainer/config/config.h"
#include "trainer/run/heartbeat.h"

namespace rwkvtrain {

// A run's folder, locked against other trainers. Its contents do not change until `begin`, so that
// bad input can be refused with nothing lost, and with no new folder left behind. Rank 0 locks and
// changes it for all ranks.
class RunFolder {
 public:
  // Throws InputError when another trainer holds it, or when it has only damaged checkpoints.
  RunFolder(std::filesystem::path path, RankGroup& group);
  ~RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  // Tells the other ranks which checkpoint to resume from.
  void share();

  std::filesystem::path text_tokens() const { return path_ / "tokens"; }
  // The checkpoint that the run resumes from, if there is one.
  const std::optional<Checkpoint>& checkpoint() const { return found_.newest_intact; }
  const std::vector<Damage>& damaged() const { return found_.damaged; }

  // Sets aside what cannot be resumed, and writes the resolved config.
  void begin(const Config& resolved);

 private:
  void lock(bool file_existed);

  std::filesystem::path path_;
  RankGroup& group_;
  std::vector<std::filesystem::path> created_;  // to remove, in this order, unless the run begins
  bool had_tokens_ = false;
  int lock_descriptor_ = -1;
  std::optional<Heartbeat> heartbeat_;  // only where the file system has no locks
  CheckpointSearch found_;
};

}  // namespace rwkvtrain
