#pragma once

#include "model/io/hugging_face_layout.h"

// The two classes whose model_type is rwkv7: Rwkv7ForCausalLM, of RWKV's own releases, and
// flash-linear-attention's RWKV7ForCausalLM. Both are read, and the second is written.

namespace rwkvtrain {

extern const HuggingFaceLayout kRwkv7Layout;

// Converts the weights of either class, from a file that has no config.json beside it. Any other
// file is returned as it is.
TensorFile from_hugging_face_rwkv7(TensorFile file);

}  // namespace rwkvtrain
