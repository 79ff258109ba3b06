#pragma once

#include "model/io/tensor_file.h"

// RWKV-7 normalizes each head's output with an epsilon of 64e-5. Both Hugging Face classes use
// head_size * 1e-5, which is the same only for heads of 64. A norm gives the same result when its
// input is multiplied by c and its epsilon by c squared, and a head's output is linear in the
// receptance. So multiplying the receptance matrix by c = sqrt(head_size / 64) turns one model into
// the other. The receptance's only other use is in a product with r_k, which is divided by c.

namespace rwkvtrain {

// These take tensors under the official names. The scaled tensors become fp32 copies.
bool needs_head_norm_scaling(const TensorFile& file);
TensorFile scaled_for_hugging_face(TensorFile file);
TensorFile scaled_from_hugging_face(TensorFile file);

}  // namespace rwkvtrain
