#include "base/output_guard.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/files.h"

namespace rwkvtrain {
namespace {

namespace fs = std::filesystem;

// By its manifest, wherever it was copied to, or by its name, since the manifest may be damaged.
bool is_checkpoint_folder(const fs::path& folder) {
  constexpr const char* kNamePattern = "*step-[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]";
  constexpr size_t kSearchedBytes = size_t{4} << 20;
  if (folder.parent_path().filename() == "checkpoints" &&
      fnmatch(kNamePattern, folder.filename().c_str(), 0) == 0) {
    return true;
  }
  try {
    const MappedFile manifest(folder / "manifest.json");
    return manifest.bytes().substr(0, kSearchedBytes).find("\"rwkvtrain checkpoint\"") !=
           std::string_view::npos;
  } catch (const InputError&) {
    return false;
  }
}

// The directory entry that a rename to `path` replaces. A link at the end is not followed.
fs::path entry_of(const fs::path& path) { return resolve_path(folder_of(path)) / path.filename(); }

bool is_recognised(const fs::path& path, const OutputGuard::IsOwn& is_own) {
  try {
    return is_own(path);
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

fs::path resolve_path(const fs::path& path) {
  std::error_code error;
  fs::path resolved;
  // One part at a time, since a link may follow "missing/..".
  for (const fs::path& part : fs::absolute(path, error)) {
    if (part.empty() || part == ".") continue;
    resolved = part == ".." ? resolved.parent_path() : resolved / part;
    if (fs::path target = fs::canonical(resolved, error); !error) resolved = std::move(target);
  }
  return resolved;
}

void OutputGuard::check_outside_checkpoints(const fs::path& path) const {
  for (fs::path folder : {resolve_path(path), resolve_path(folder_of(path))}) {
    for (; folder.has_relative_path(); folder = folder.parent_path()) {
      if (!is_checkpoint_folder(folder)) continue;
      throw InputError(
          "{}: {} is part of a checkpoint ({}), which `{}` never changes; choose another name",
          flag, path.string(), folder.string(), command);
    }
  }
}

void OutputGuard::check_file(const fs::path& path, const IsOwn& is_own) const {
  check_outside_checkpoints(path);
  const fs::path entry = entry_of(path);
  std::error_code ignored;
  if (fs::is_directory(entry, ignored)) {
    throw InputError("{}: {} is a folder; choose another name", flag, path.string());
  }
  if (fs::is_other(entry, ignored)) {
    throw InputError("{}: {} is a pipe or a device; name a file", flag, path.string());
  }
  const bool exists = is_listed(entry);
  for (const fs::path& input : inputs) {
    const bool has_its_name = input.filename() == entry.filename() && entry_of(input) == entry;
    if (!has_its_name && !(exists && is_same(entry, input))) continue;
    throw InputError(
        "{}: {} would overwrite an input ({}), which even --force does not allow; choose another "
        "name",
        flag, path.string(), input.string());
  }
  if (!exists || force) return;
  if (fs::is_symlink(entry, ignored)) {
    throw InputError(
        "{}: {} is a symbolic link; choose another name, or add --force to replace the link and "
        "keep the file that it points to",
        flag, path.string());
  }
  if (!is_recognised(entry, is_own)) {
    throw InputError(
        "{}: {} exists and is not an earlier output of `{}`; choose another name, or add --force "
        "to replace it",
        flag, path.string(), command);
  }
}

void OutputGuard::check_temporary_folder(const fs::path& folder) const {
  check_outside_checkpoints(folder);
  const fs::path entry = entry_of(folder);
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(entry, ignored);
  if (!fs::exists(status)) return;
  const auto is_inside = [&](const fs::path& input) {
    return resolve_path(input).string().starts_with((entry / "").string());
  };
  if (fs::is_directory(status) && std::ranges::none_of(inputs, is_inside)) return;
  throw InputError(
      "{}: `{}` needs the name {} for its temporary files; move what is there, or choose another "
      "name",
      flag, command, folder.string());
}

}  // namespace rwkvtrain
