#include "data/tokens/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace rwkvtrain {
namespace {

constexpr int64_t kBufferBytes = 1 << 20;

}  // namespace

Spool::~Spool() {
  if (reader_ >= 0) close(reader_);
}

void Spool::write(std::string_view bytes) {
  buffer_ += bytes;
  if (std::ssize(buffer_) < kBufferBytes) return;
  if (!file_) {
    file_ = std::make_unique<OutputFile>(path_);
    reader_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
    const int error_number = errno;
    unlink(path_.c_str());
    if (reader_ < 0) throw WriteError("open", path_, error_number);
  }
  file_->write(buffer_);
  file_bytes_ += std::ssize(buffer_);
  buffer_.clear();
}

void Spool::read(int64_t offset, int64_t count, void* bytes) const {
  require(offset >= 0 && offset + count <= size(), "a read past a spool's end");
  char* next = static_cast<char*>(bytes);
  while (count > 0 && offset < file_bytes_) {
    const ssize_t got = pread(reader_, next, std::min(count, file_bytes_ - offset), offset);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) throw WriteError("read back", path_, got < 0 ? errno : EIO);
    next += got;
    offset += got;
    count -= got;
  }
  if (count > 0) buffer_.copy(next, count, offset - file_bytes_);
}

void Spool::read_all(const std::function<void(std::string_view)>& take) const {
  std::string piece;
  for (int64_t at = 0; at < size(); at += kBufferBytes) {
    piece.resize(std::min(kBufferBytes, size() - at));
    read(at, std::ssize(piece), piece.data());
    take(piece);
  }
}

}  // namespace rwkvtrain
