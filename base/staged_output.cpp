#include "base/staged_output.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <iterator>

#include "base/files.h"

namespace rwkvtrain {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

// Inside the staging folder.
constexpr const char* kLockName = "lock";
constexpr const char* kNewFolder = "new";
constexpr const char* kEarlierFolder = "earlier";
constexpr const char* kPlaceholderName = "placeholder";

void remove_path(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) throw WriteError("remove", path, error.value());
}

// Returns the descriptor that holds the lock, or -1 if another process holds it.
int take_lock(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
  if (descriptor < 0) throw WriteError("create", path, errno);
  // Any other error comes from a file system without locks, which is used without one.
  const bool is_held = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  struct stat status {};
  const bool was_just_removed = fstat(descriptor, &status) == 0 && status.st_nlink == 0;
  if (!is_held && !was_just_removed) return descriptor;
  close(descriptor);
  return -1;
}

std::string checked_name(const fs::path& path, const OutputGuard& guard,
                         const OutputGuard::IsOwn& is_own) {
  guard.check_file(path, is_own);
  return path.filename();
}

}  // namespace

bool is_placeholder(const fs::path& path) {
  if (std::error_code ignored; fs::file_size(path, ignored) != kPlaceholderText.size())
    return false;
  std::ifstream file(path);
  return std::string(std::istreambuf_iterator<char>(file), {}) == kPlaceholderText;
}

StagedOutput::StagedOutput(const fs::path& name, const OutputGuard& guard)
    : folder_(folder_of(name)), stage_(name.string() + kStagingSuffix) {
  guard.check_temporary_folder(stage_);
  try {
    create_folders(stage_);
    lock_ = take_lock(stage_ / kLockName);
    if (lock_ < 0) {
      throw InputError("{}: another rwkvtrain is writing {}; wait for it, or choose another name",
                       guard.flag, name.string());
    }
    needs_earlier_ = is_listed(stage_ / kEarlierFolder);
    remove_path(stage_ / kNewFolder);
    create_folders(stage_ / kNewFolder);
  } catch (const WriteError& error) {
    if (lock_ >= 0) close(lock_);
    if (error.disk_full()) throw;
    throw InputError("{}; choose another {}", error.what(), guard.flag);
  }
}

StagedOutput::~StagedOutput() {
  std::error_code ignored;
  if (!needs_earlier_) fs::remove_all(stage_ / kEarlierFolder, ignored);
  for (const char* name : {kNewFolder, kPlaceholderName, kLockName}) {
    fs::remove_all(stage_ / name, ignored);
  }
  close(lock_);  // first, since NFS keeps an open file in its folder
  fs::remove(stage_, ignored);
}

fs::path StagedOutput::operator/(const std::string& name) const {
  return stage_ / kNewFolder / name;
}

void StagedOutput::commit_file(const std::string& name) {
  rename_path(*this / name, folder_ / name);
  sync_folder(folder_);
}

void StagedOutput::commit_folder(const std::string& name) {
  rename_path(stage_ / kNewFolder, folder_ / name);
  sync_folder(folder_);
}

// A hard link leaves the file in place, so that a glob never misses it and skips the set silently.
// Where there are no hard links, a key is copied, and any other file, which may be huge, is moved.
void StagedOutput::keep_earlier(const std::string& name, bool is_key) const {
  const fs::path file = folder_ / name;
  const fs::path kept = stage_ / kEarlierFolder / name;
  if (!is_listed(file)) return;
  std::error_code error;
  fs::create_hard_link(file, kept, error);
  if (!error) return;
  if (!is_key) return rename_path(file, kept);
  fs::copy(file, kept, fs::copy_options::copy_symlinks, error);
  if (error) throw WriteError("copy", file, error.value());
}

void StagedOutput::put_placeholder(const std::string& key) const {
  remove_path(stage_ / kPlaceholderName);
  OutputFile file(stage_ / kPlaceholderName);
  file.write(kPlaceholderText);
  file.sync();
  file.close();
  rename_path(stage_ / kPlaceholderName, folder_ / key);
}

// From the last name to the first.
void StagedOutput::move_in(const fs::path& source, const Names& names) const {
  for (auto name = names.rbegin(); name != names.rend(); ++name) {
    if (is_listed(source / *name)) {
      rename_path(source / *name, folder_ / *name);
    } else {
      remove_path(folder_ / *name);
    }
  }
}

void StagedOutput::commit_set(const Names& keys, const Names& others) {
  const fs::path earlier = stage_ / kEarlierFolder;
  // After an interrupted commit the files in place are a mixture, and the earlier ones are kept.
  const bool was_whole = !is_placeholder(folder_ / keys.front());
  if (was_whole) {
    needs_earlier_ = false;
    remove_path(earlier);
    create_folders(earlier);
    for (const std::string& key : keys) keep_earlier(key, true);
    sync_folder(earlier);
  }
  Names changed_keys;
  Names changed_others;
  try {
    for (const std::string& key : keys) {
      put_placeholder(key);
      changed_keys.push_back(key);
      needs_earlier_ = true;
    }
    for (const std::string& name : was_whole ? others : Names()) {
      keep_earlier(name, false);
      changed_others.push_back(name);
    }
    // Each flush keeps the steps in this order through a power cut.
    if (was_whole) sync_folder(earlier);
    sync_folder(folder_);
    move_in(stage_ / kNewFolder, others);
    sync_folder(folder_);
    move_in(stage_ / kNewFolder, keys);
    sync_folder(folder_);
  } catch (const WriteError& error) {
    if (!was_whole) throw;
    try {
      for (const std::string& key : changed_keys) {
        if (!is_placeholder(folder_ / key)) put_placeholder(key);
      }
      move_in(earlier, changed_others);
      move_in(earlier, changed_keys);
    } catch (const WriteError&) {
      throw RunError(
          "{}. The earlier files could not be put back, and are kept in {}; run the command again",
          error.what(), earlier.string());
    }
    needs_earlier_ = false;
    throw;
  }
  needs_earlier_ = false;
}

StagedFile::StagedFile(const fs::path& path, const OutputGuard& guard,
                       const OutputGuard::IsOwn& is_own)
    : name_(checked_name(path, guard, is_own)), output_(path, guard) {}

}  // namespace rwkvtrain
