#pragma once

#include "base/files.h"
#include "model/io/tensor_file.h"

namespace rwkvtrain {

constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";

std::string_view storage_type_of(DType dtype);  // "torch.FloatStorage"

// True also of the format from before PyTorch 1.6, which read_pth refuses by name.
bool looks_like_pth(std::string_view bytes);

// The state dict that torch.save wrote, without the prefixes that wrappers add to its names. It
// runs no code, and leaves the data mapped. The zip's entries metadata/KEY become the result's
// metadata. Throws InputError.
TensorFile read_pth(const MappedFile& file);

}  // namespace rwkvtrain
