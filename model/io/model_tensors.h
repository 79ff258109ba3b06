#pragma once

#include "base/files.h"
#include "model/io/tensor_file.h"

namespace rwkvtrain {

// A .safetensors or a .pth, told apart by content. Throws InputError.
TensorFile read_tensor_file(const MappedFile& file);

// Such a file or a Hugging Face folder, under the names of our parameter table.
TensorFile read_model_tensors(const std::filesystem::path& path);

}  // namespace rwkvtrain
