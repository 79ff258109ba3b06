#pragma once

#include <chrono>
#include <filesystem>
#include <thread>

// Stands in for a lock on a file system that has none. The holder keeps changing a file's date, so
// a holder that was killed leaves nothing to clean up, and no two clocks need agree.

namespace rwkvtrain {

// Touches the file four times in each kListeningTime, for as long as it lives.
class Heartbeat {
 public:
  static constexpr std::chrono::seconds kListeningTime{8};

  explicit Heartbeat(const std::filesystem::path& file);

  // Waits up to that long to see whether another Heartbeat touches the file.
  static bool is_heard(const std::filesystem::path& file);

 private:
  std::jthread thread_;
};

}  // namespace rwkvtrain
