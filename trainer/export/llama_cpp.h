#pragma once

#include "data/tokenizer/tokenizer.h"
#include "model/io/gguf.h"
#include "model/io/model_file.h"
#include "trainer/load/chat_style.h"

// An RWKV-7 as llama.cpp wants it in a GGUF.

namespace rwkvtrain {

// Throws InputError for a model that llama.cpp cannot run correctly.
void check_llama_cpp_runs(const ModelSpec& spec);

// `dtype` is that of the large matrices, and the rest are fp32.
GgufKeys llama_cpp_keys(const ModelSpec& spec, const Tokenizer& tokenizer, ChatStyle chat_style,
                        const std::string& name, DType dtype);
std::vector<OutputTensor> llama_cpp_tensors(const ModelFile& model, DType dtype);

}  // namespace rwkvtrain
