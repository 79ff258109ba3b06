#pragma once

#include "model/io/tensor_file.h"

namespace rwkvtrain {

// Throws an InputError that says what the file is, if its tensor names show an adapter, a model
// that carries one, another version of RWKV, or quantized weights. It looks only at parts of names
// that no container changes, so it serves a .pth, a .safetensors and a folder alike.
void refuse_unsupported_contents(const TensorFile& file);

}  // namespace rwkvtrain
