#pragma once

#include "base/files.h"
#include "model/io/output_tensor.h"

namespace rwkvtrain {

constexpr int64_t kMaxSafetensorsHeaderBytes = int64_t{16} << 20;

bool looks_like_safetensors(std::string_view bytes);

// Validates the header and leaves the data mapped. Throws InputError.
TensorFile read_safetensors(const MappedFile& file);
TensorFile read_safetensors(const std::filesystem::path& path);

// Writes dense tensors in the order given, straight from their memory, and flushes the file to the
// disk. Returns hash_bytes of the whole file. Throws WriteError, and may leave part of the file.
uint64_t write_safetensors(const std::filesystem::path& path,
                           const std::vector<StoredTensor>& tensors, const Metadata& metadata = {});

// The same format, from tensors that are converted on the way.
void write_safetensors(const std::vector<OutputTensor>& tensors, const Metadata& metadata,
                       const ByteSink& sink);

}  // namespace rwkvtrain
