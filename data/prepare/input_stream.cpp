#include "data/prepare/input_stream.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

namespace rwkvtrain {
namespace {

// Blocks are always filled, so that what follows does not depend on how a pipe delivers its bytes.
constexpr size_t kBlockBytes = 64 << 10;
constexpr int kStopCheckMilliseconds = 100;

}  // namespace

InputStream::Descriptor::~Descriptor() {
  if (number >= 0) close(number);
}

InputStream::InputStream(const InputFile& file, std::function<void()> check_stop)
    : name_(file.name()),
      check_stop_(std::move(check_stop)),
      // Opening a named pipe would otherwise wait for its writer, deaf to a stop.
      descriptor_{file.path == "-" ? dup(STDIN_FILENO)
                                   : open(file.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)},
      decoder_(name_) {
  if (descriptor_.number < 0) refuse_unreadable();
  read_stored();
  decompressor_ = make_decompressor(unused_, name_);
}

void InputStream::refuse_unreadable() const {
  const int error_number = errno;
  throw InputError("cannot read {}: {}{}", name_, std::generic_category().message(error_number),
                   error_number == EACCES ? "; check its permissions and its folders'" : "");
}

void InputStream::read_stored() {
  stored_.resize(kBlockBytes);
  size_t filled = 0;
  while (filled < kBlockBytes && !stored_ended_) {
    check_stop_();
    pollfd request{descriptor_.number, POLLIN, 0};
    if (poll(&request, 1, kStopCheckMilliseconds) <= 0) continue;
    const ssize_t got = ::read(descriptor_.number, &stored_[filled], kBlockBytes - filled);
    if (got < 0 && errno != EINTR && errno != EAGAIN) refuse_unreadable();
    if (got > 0) filled += got;
    stored_ended_ = got == 0;
  }
  unused_ = std::string_view(stored_).substr(0, filled);
  stored_bytes_read_ += std::ssize(unused_);
}

std::string_view InputStream::read_plain() {
  if (!decompressor_) {
    if (unused_.empty()) read_stored();
    return std::exchange(unused_, {});
  }
  plain_.resize(kBlockBytes);
  size_t filled = 0;
  while (filled < kBlockBytes) {
    if (unused_.empty()) read_stored();
    const bool input_ended = unused_.empty();
    const size_t written = decompressor_->decompress(unused_, std::span(plain_).subspan(filled));
    filled += written;
    if (!input_ended || written > 0) continue;
    if (decompressor_->may_end_here()) break;
    throw InputError(
        "{} is cut off: its compressed data ends early, at byte {}; copy or download it again",
        name_, with_commas(stored_bytes_read_));
  }
  return std::string_view(plain_).substr(0, filled);
}

bool InputStream::read(std::string& text) {
  const std::string_view plain = read_plain();
  if (!std::exchange(started_, true)) {
    if (plain.size() < 1024 && plain.starts_with("version https://git-lfs.github.com/spec/")) {
      throw InputError("{} is a Git LFS pointer, not the file itself; run `git lfs pull`", name_);
    }
    why_not_text_ = foreign_format(plain);
    if (why_not_text_ == nullptr && looks_binary(plain)) {
      why_not_text_ =
          "is not text: it has zero bytes; if it is UTF-16 with no BOM, save it as UTF-8";
    }
  }
  if (why_not_text_ != nullptr) return false;
  text += decoder_.decode(plain);
  if (plain.empty()) decoder_.finish();
  return !plain.empty();
}

}  // namespace rwkvtrain
