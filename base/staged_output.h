#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/output_guard.h"

// A command writes its output into a staging folder, NAME.rwkvtrain.partial, and moves it into
// place once it is whole. A killed command leaves that folder behind, and the next one reuses it.

namespace rwkvtrain {

constexpr const char* kStagingSuffix = ".rwkvtrain.partial";

// The contents of a set's key file while the set is being replaced. MappedFile refuses such a file,
// and no other program can parse it.
constexpr std::string_view kPlaceholderText =
    "rwkvtrain was replacing this file and those beside it, and has not finished. Run the same\n"
    "command again. The earlier files are kept in the folder *.rwkvtrain.partial/earlier.\n";

bool is_placeholder(const std::filesystem::path& path);

// Files that go into the folder that holds the staging folder. The commits throw WriteError.
class StagedOutput {
 public:
  // The staging folder is `name` plus kStagingSuffix. Throws InputError if the guard refuses it, if
  // it cannot be created, or if another process is using it.
  StagedOutput(const std::filesystem::path& name, const OutputGuard& guard);
  ~StagedOutput();  // removes what was not committed
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;

  // Where to write the file of this name. The writer must flush it to the disk.
  std::filesystem::path operator/(const std::string& name) const;

  void commit_file(const std::string& name);
  // Makes the staged files a new folder of this name.
  void commit_folder(const std::string& name);
  // Replaces files that only make sense together, and removes those that were not staged. Every
  // reader must open one of the `keys`, which are placeholders while the other files change, so no
  // reader sees old and new files mixed. The first key changes first and is restored last. After an
  // error the earlier files are put back, if the disk allows.
  void commit_set(const std::vector<std::string>& keys, const std::vector<std::string>& others);

 private:
  void keep_earlier(const std::string& name, bool is_key) const;
  void put_placeholder(const std::string& key) const;
  void move_in(const std::filesystem::path& source, const std::vector<std::string>& names) const;

  std::filesystem::path folder_;
  std::filesystem::path stage_;
  int lock_ = -1;
  bool needs_earlier_ = false;  // the set is half replaced, so its earlier files must stay
};

// One file, checked by the guard at once and replaced atomically by `commit`.
class StagedFile {
 public:
  StagedFile(const std::filesystem::path& path, const OutputGuard& guard,
             const OutputGuard::IsOwn& is_own);

  std::filesystem::path staged_path() const { return output_ / name_; }
  void commit() { output_.commit_file(name_); }

 private:
  std::string name_;
  StagedOutput output_;
};

}  // namespace rwkvtrain
