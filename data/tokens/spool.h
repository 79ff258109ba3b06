#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/files.h"

namespace rwkvtrain {

// Bytes to be read back later. Past the first MiB they go to a file that loses its name at once, so
// nothing stays behind however the process ends. Throws WriteError.
class Spool {
 public:
  explicit Spool(std::string path) : path_(std::move(path)) {}
  ~Spool();
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;

  void write(std::string_view bytes);
  int64_t size() const { return file_bytes_ + std::ssize(buffer_); }

  void read(int64_t offset, int64_t count, void* bytes) const;
  // Reads back all the bytes, in pieces that never split an 8-byte number.
  void read_all(const std::function<void(std::string_view)>& take) const;

 private:
  std::string path_;
  std::unique_ptr<OutputFile> file_;
  int reader_ = -1;
  int64_t file_bytes_ = 0;
  std::string buffer_;  // what follows the file
};

}  // namespace rwkvtrain
