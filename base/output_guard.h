#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace rwkvtrain {

// Decides what a command may write. It may create files and replace its own earlier output.
// Replacing anything else needs --force, and even then it may not touch one of its inputs or write
// inside a checkpoint. Files are compared by identity, so links and other spellings of a path do
// not get past it. Refusals are InputError.
struct OutputGuard {
  // Whether an existing file is one that this command wrote. An InputError counts as false.
  using IsOwn = std::function<bool(const std::filesystem::path&)>;

  std::string command;            // for messages, such as "export"
  std::string flag = "--output";  // for messages
  bool force = false;
  std::vector<std::filesystem::path> inputs;

  // For a file that is about to be created, replaced or removed.
  void check_file(const std::filesystem::path& path, const IsOwn& is_own) const;
  // For a folder of temporary files, which is about to be emptied.
  void check_temporary_folder(const std::filesystem::path& folder) const;
  void check_outside_checkpoints(const std::filesystem::path& path) const;
};

// The absolute path with links, "." and ".." resolved, as it will be once its folders are created.
std::filesystem::path resolve_path(const std::filesystem::path& path);

}  // namespace rwkvtrain
