#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "base/staged_output.h"

namespace rwkvtrain {

// The value of kExportedFilesMark for these files, given as names and contents. With it the next
// export can tell them from files that the user has since edited or added.
std::string list_exported_files(const std::map<std::string, std::string>& files);

// A Hugging Face folder that is written under a temporary name and then moved into place.
class StagedFolder {
 public:
  // Throws InputError if the guard refuses any file that an export replaces. A folder that holds
  // other files needs --force, and keeps them.
  StagedFolder(const std::filesystem::path& output, const OutputGuard& guard);

  std::filesystem::path operator/(const std::string& name) const { return *output_ / name; }
  void commit();

 private:
  std::filesystem::path folder_;
  bool exists_;
  std::optional<StagedOutput> output_;
};

}  // namespace rwkvtrain
