#include "trainer/run/heartbeat.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <condition_variable>
#include <fstream>
#include <mutex>

namespace rwkvtrain {
namespace {

std::filesystem::file_time_type current_date_of(const std::filesystem::path& file) {
  const std::ifstream opened(file);  // opening makes NFS drop the date that it has cached
  std::error_code ignored;
  return std::filesystem::last_write_time(file, ignored);
}

}  // namespace

Heartbeat::Heartbeat(const std::filesystem::path& file)
    : thread_([file](const std::stop_token& stop) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any sleeper;
        while (!stop.stop_requested()) {
          utimensat(AT_FDCWD, file.c_str(), nullptr, 0);
          sleeper.wait_for(lock, stop, kListeningTime / 4, [] { return false; });
        }
      }) {}

bool Heartbeat::is_heard(const std::filesystem::path& file) {
  constexpr std::chrono::milliseconds kPause{100};
  const auto first = current_date_of(file);
  for (int64_t pauses = kListeningTime / kPause; pauses > 0; --pauses) {
    std::this_thread::sleep_for(kPause);
    if (current_date_of(file) != first) return true;
  }
  return false;
}

}  // namespace rwkvtrain
