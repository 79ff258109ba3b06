#include "model/io/model_tensors.h"

#include "base/errors.h"
#include "model/io/hugging_face_layout.h"
#include "model/io/hugging_face_rwkv7.h"
#include "model/io/pth.h"
#include "model/io/safetensors.h"

namespace rwkvtrain {
namespace {

TensorFile read_folder(const std::filesystem::path& folder) {
  const HuggingFaceConfig config(folder);
  const HuggingFaceLayout& layout = layout_of(config);
  return layout.read(read_hugging_face_tensors(folder), config);
}

// Whether the path names a folder's weights in particular, and not the folder as a whole.
bool names_weights(const std::filesystem::path& path) {
  std::error_code ignored;
  return !std::filesystem::is_directory(path, ignored) &&
         !path.filename().string().ends_with(kHuggingFaceConfig);
}

}  // namespace

TensorFile read_tensor_file(const MappedFile& file) {
  if (looks_like_pth(file.bytes())) return read_pth(file);
  if (looks_like_safetensors(file.bytes())) return read_safetensors(file);
  if (file.bytes().starts_with("GGUF")) {
    throw InputError(
        "{} is a GGUF file, which cannot be loaded; use the .pth or .safetensors that it was made "
        "from",
        file.path().string());
  }
  throw InputError(
      "{} is neither a .safetensors nor a .pth (it starts with \"{}\"); check the path, or "
      "download it again",
      file.path().string(), printable(file.bytes(), 16));
}

TensorFile read_model_tensors(const std::filesystem::path& path) {
  if (const auto folder = find_hugging_face_folder(path)) {
    if (!names_weights(path)) refuse_adapter_folder(*folder);
    return read_folder(*folder);
  }
  TensorFile file = read_tensor_file(MappedFile(path));
  if (file.find("emb.weight") != nullptr) return file;
  if (path.filename() == kHuggingFaceWeights || path.filename() == "pytorch_model.bin") {
    if (is_present(folder_of(path) / kHuggingFaceConfig)) return read_folder(folder_of(path));
  }
  return from_hugging_face_rwkv7(std::move(file));
}

}  // namespace rwkvtrain
