#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "model/io/output_tensor.h"

namespace rwkvtrain {

// The key-value pairs at the start of a GGUF.
class GgufKeys {
 public:
  void add_count(const std::string& key, int64_t value);  // as 32 bits without a sign
  void add_float(const std::string& key, float value);
  void add_text(const std::string& key, const std::string& value);
  void add_integers(const std::string& key, const std::vector<int32_t>& values);
  void add_texts(const std::string& key, const std::vector<std::string>& values);

  uint64_t count() const { return count_; }
  const std::string& bytes() const { return bytes_; }

 private:
  void start(const std::string& key, uint32_t type);

  uint64_t count_ = 0;
  std::string bytes_;
};

// Version 3, with tensors in fp32, bf16 or fp16.
void write_gguf(const GgufKeys& keys, const std::vector<OutputTensor>& tensors,
                const ByteSink& sink);

// Whether write_gguf wrote these bytes. Its first key states the size of the file, so a copy that
// llama-quantize made, which inherits the key, does not count.
bool is_own_gguf(std::string_view bytes);

}  // namespace rwkvtrain
