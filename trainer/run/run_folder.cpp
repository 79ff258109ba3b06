#include "trainer/run/run_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <utility>

#include "base/files.h"
#include "base/log.h"
#include "trainer/checkpoint/layout.h"
#include "trainer/checkpoint/writer.h"
#include "trainer/run/metrics.h"
#include "trainer/run/user_files.h"

namespace rwkvtrain {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLockFile = ".lock";

[[noreturn]] void refuse_folder(const fs::path& path, const std::string& cause) {
  throw InputError("cannot write in run.dir ({}): {}. Choose another run.dir", path.string(),
                   cause);
}

}  // namespace

RunFolder::RunFolder(fs::path path, RankGroup& group) : path_(std::move(path)), group_(group) {
  if (!group.leads()) return;
  std::error_code error;
  fs::path nearest = fs::absolute(path_);
  for (; !is_present(nearest) && nearest.has_relative_path(); nearest = nearest.parent_path()) {
    if (!fs::is_symlink(nearest, error)) created_.push_back(nearest);
  }
  if (!fs::is_directory(nearest, error)) refuse_folder(path_, nearest.string() + " is a file");
  fs::create_directories(path_, error);
  if (error) refuse_folder(path_, error.message());
  const bool had_lock = is_listed(path_ / kLockFile);
  lock(had_lock);
  found_ = search_checkpoints(path_);
  if (!had_lock) created_.insert(created_.begin(), path_ / kLockFile);
  had_tokens_ = is_listed(text_tokens());
}

RunFolder::~RunFolder() {
  std::error_code ignored;
  if (!created_.empty() && !had_tokens_) fs::remove_all(text_tokens(), ignored);
  for (const fs::path& path : created_) fs::remove(path, ignored);
  if (lock_descriptor_ >= 0) close(lock_descriptor_);
}

void RunFolder::share() {
  if (group_.ranks().count == 1) return;
  const std::string name =
      group_.from_leader(checkpoint() ? checkpoint()->folder.filename().string() : "");
  if (group_.leads() || name.empty()) return;
  const fs::path folder = checkpoints_folder(path_) / name;
  found_.newest_intact = {folder, read_manifest(folder)};
}

// A record lock works over NFS, and ends with its process however that ends.
void RunFolder::lock(bool file_existed) {
  lock_descriptor_ = open((path_ / kLockFile).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (lock_descriptor_ < 0) refuse_folder(path_, std::strerror(errno));
  struct flock whole {};
  whole.l_type = F_WRLCK;
  if (fcntl(lock_descriptor_, F_SETLK, &whole) == 0) {
    struct stat status {};
    if (fstat(lock_descriptor_, &status) != 0 || status.st_nlink > 0) return;
    refuse_folder(path_, "another rwkvtrain, whose start was refused, has just removed it");
  }
  if (errno == EAGAIN || errno == EACCES) {
    fcntl(lock_descriptor_, F_GETLK, &whole);
  } else {
    log_info(
        "this file system has no locks ({}), so the date of {} shows whether another trainer is "
        "using the folder",
        std::strerror(errno), (path_ / kLockFile).string());
    if (!file_existed || !Heartbeat::is_heard(path_ / kLockFile)) {
      heartbeat_.emplace(path_ / kLockFile);
      return;
    }
  }
  throw InputError(
      "{} is locked: another rwkvtrain{} is training in it. Stop that one, or choose another "
      "run.dir",
      path_.string(), whole.l_pid > 0 ? formatted(" (process {})", whole.l_pid) : "");
}

void RunFolder::begin(const Config& resolved) {
  if (!group_.leads()) return group_.barrier();
  std::error_code error;
  fs::create_directories(checkpoints_folder(path_), error);
  if (error) refuse_folder(path_, error.message());
  if (!std::exchange(created_, {}).empty()) sync_folder(path_ / "..");
  if (!checkpoint()) keep_earlier_metrics(path_);
  remove_unfinished(path_);
  for (const Damage& damage : found_.damaged) set_aside(damage);
  write_resolved_config(path_, resolved, checkpoint().has_value());
  group_.barrier();
}

}  // namespace rwkvtrain
