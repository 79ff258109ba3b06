#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace rwkvtrain {

// One file's gzip members or zstd frames, however many follow one another.
class Decompressor {
 public:
  Decompressor() = default;
  virtual ~Decompressor() = default;
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;

  // Takes what it uses off `input`, and returns the bytes that it wrote. Throws InputError.
  virtual size_t decompress(std::string_view& input, std::span<char> output) = 0;
  virtual bool may_end_here() const = 0;
};

// Returns null if `start` begins neither a gzip nor a zstd file. `name` is for messages.
std::unique_ptr<Decompressor> make_decompressor(std::string_view start, const std::string& name);

}  // namespace rwkvtrain
