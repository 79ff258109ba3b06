#pragma once

#include <filesystem>

#include "base/errors.h"
#include "model/io/hugging_face_folder.h"
#include "model/io/safetensors.h"

// Keys in the metadata of the safetensors files that our commands write.

namespace rwkvtrain {

// These three are in the weights file of an exported Hugging Face folder.
constexpr const char* kExportMark = kOwnExportKey;
constexpr const char* kByteTokenizerMark = "rwkvtrain_byte_tokenizer";
constexpr const char* kExportedFilesMark = "rwkvtrain_files";  // the other files and their hashes
// These two are in a single exported file and in the output of `check --dump`.
constexpr const char* kExportedFileMark = "rwkvtrain_export_file";
constexpr const char* kCheckDumpMark = "rwkvtrain_check_dump";

inline bool file_has_mark(const std::filesystem::path& file, const char* mark) {
  try {
    return read_safetensors(file).metadata.contains(mark);
  } catch (const InputError&) {
    return false;
  }
}

inline bool has_mark(const std::filesystem::path& folder, const char* mark) {
  return file_has_mark(folder / kHuggingFaceWeights, mark);
}

}  // namespace rwkvtrain
