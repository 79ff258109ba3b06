#include "trainer/export/destination.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/files.h"
#include "base/hash.h"
#include "model/io/hugging_face_folder.h"
#include "trainer/load/marks.h"

namespace rwkvtrain {
namespace {

namespace fs = std::filesystem;

// Everything that an export may put in a folder, apart from config.json.
constexpr std::array kExportedFiles{kHuggingFaceWeights, kHuggingFaceVocabulary, "tokenizer.json",
                                    "tokenizer_config.json", "generation_config.json"};

std::string list_entry(const std::string& name, std::string_view bytes) {
  return formatted("{}:{};", name, to_hex(hash_bytes(bytes)));
}

bool is_from_export(const fs::path& file) {
  const fs::path folder = file.parent_path();
  if (is_placeholder(folder / kHuggingFaceConfig)) return true;
  const Metadata marks = read_safetensors(folder / kHuggingFaceWeights).metadata;
  if (!marks.contains(kExportMark)) return false;
  const auto list = marks.find(kExportedFilesMark);
  return file.filename() == kHuggingFaceWeights || list == marks.end() ||
         list->second.find(list_entry(file.filename(), MappedFile(file).bytes())) !=
             std::string::npos;
}

void check_holds_only_an_export(const fs::path& output, const fs::path& folder,
                                const std::string& staging_name) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename().string();
    if (name == staging_name || name == kHuggingFaceConfig) continue;
    if (std::ranges::count(kExportedFiles, name) > 0) continue;
    throw InputError(
        "--output {} is a folder that holds {}; name a new or empty folder, or add --force to "
        "export into it anyway",
        output.string(), printable(name));
  }
  if (error) throw InputError("cannot list --output {}: {}", output.string(), error.message());
}

}  // namespace

std::string list_exported_files(const std::map<std::string, std::string>& files) {
  std::string list;
  for (const auto& [name, bytes] : files) list += list_entry(name, bytes);
  return list;
}

StagedFolder::StagedFolder(const fs::path& output, const OutputGuard& guard)
    : folder_(resolve_path(output)) {
  guard.check_outside_checkpoints(output);
  std::error_code ignored;
  exists_ = is_listed(folder_);
  if (!exists_) {
    output_.emplace(folder_, guard);
    return;
  }
  if (!fs::is_directory(folder_, ignored)) {
    throw InputError(
        "--output {} exists and is not a folder; name a new folder, or a .pth, .safetensors or "
        ".gguf",
        output.string());
  }
  // Inputs first, so that no refusal suggests a --force that would not help.
  OutputGuard forced = guard;
  forced.force = true;
  for (const OutputGuard* each : {&std::as_const(forced), &guard}) {
    each->check_file(output / kHuggingFaceConfig, is_from_export);
    for (const char* name : kExportedFiles) each->check_file(output / name, is_from_export);
  }
  // A folder that exists may be a mount point, so it is staged from the inside.
  constexpr const char* kInnerName = "export";
  if (!guard.force)
    check_holds_only_an_export(output, folder_, formatted("{}{}", kInnerName, kStagingSuffix));
  // Opening and closing it removes what the export that created the folder left, if it was killed.
  if (is_present(folder_.string() + kStagingSuffix)) output_.emplace(folder_, guard);
  output_.emplace(folder_ / kInnerName, guard);
}

void StagedFolder::commit() {
  if (!exists_) return output_->commit_folder(folder_.filename());
  output_->commit_set({kHuggingFaceConfig}, {kExportedFiles.begin(), kExportedFiles.end()});
}

}  // namespace rwkvtrain
