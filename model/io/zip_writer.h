#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "model/io/output_tensor.h"

namespace rwkvtrain {

// Writes a zip of uncompressed entries in one pass. It is zip64 at any size, so that small files
// prove what large ones need.
class ZipWriter {
 public:
  explicit ZipWriter(ByteSink sink) : sink_(std::move(sink)) {}

  // `produce` hands the entry's bytes to the sink that it is given. They start on a multiple of 64,
  // so that a reader may map them.
  void add(const std::string& name, const std::function<void(const ByteSink&)>& produce);
  void finish();

  // The bytes that start every zip that this class writes with a first entry of this name.
  static std::string first_header(const std::string& name);

 private:
  void put(std::string_view bytes);

  ByteSink sink_;
  uint64_t offset_ = 0;
  uint64_t entries_ = 0;
  std::string directory_;
};

}  // namespace rwkvtrain
