#include "data/prepare/decompressor.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <new>

#include "base/bytes.h"
#include "base/errors.h"

namespace rwkvtrain {
namespace {

[[noreturn]] void refuse(const std::string& name, const char* format, const char* cause) {
  throw InputError("{} is damaged ({}: {}); copy or download it again", name, format, cause);
}

class Gzip final : public Decompressor {
 public:
  explicit Gzip(std::string name) : name_(std::move(name)) {
    constexpr int kGzipHeader = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipHeader) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }

  size_t decompress(std::string_view& input, std::span<char> output) override {
    if (between_members_) {
      input.remove_prefix(std::min(input.size(), input.find_first_not_of('\0')));  // padding
      if (input.empty()) return 0;
      inflateReset(&stream_);
    }
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = static_cast<uInt>(input.size());
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = static_cast<uInt>(output.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      refuse(name_, "gzip", stream_.msg != nullptr ? stream_.msg : zError(status));
    }
    between_members_ = status == Z_STREAM_END;
    input.remove_prefix(input.size() - stream_.avail_in);
    return output.size() - stream_.avail_out;
  }

  bool may_end_here() const override { return between_members_; }

 private:
  std::string name_;
  z_stream stream_{};
  bool between_members_ = false;
};

class Zstd final : public Decompressor {
 public:
  explicit Zstd(std::string name) : name_(std::move(name)), context_(ZSTD_createDCtx()) {
    constexpr int kLongestWindowLog = 31;  // large dumps are often made with --long=31
    if (context_ == nullptr) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(context_, ZSTD_d_windowLogMax, kLongestWindowLog);
  }
  ~Zstd() override { ZSTD_freeDCtx(context_); }

  size_t decompress(std::string_view& input, std::span<char> output) override {
    if (between_frames_ && input.empty()) return 0;
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{output.data(), output.size(), 0};
    const size_t status = ZSTD_decompressStream(context_, &to, &from);
    if (ZSTD_isError(status) != 0) refuse(name_, "zstd", ZSTD_getErrorName(status));
    between_frames_ = status == 0;
    input.remove_prefix(from.pos);
    return to.pos;
  }

  bool may_end_here() const override { return between_frames_; }

 private:
  std::string name_;
  ZSTD_DCtx* context_;
  bool between_frames_ = false;
};

}  // namespace

std::unique_ptr<Decompressor> make_decompressor(std::string_view start, const std::string& name) {
  if (start.starts_with("\x1f\x8b")) return std::make_unique<Gzip>(name);
  const uint32_t magic = start.size() >= 4 ? load<uint32_t>(start.data()) : 0;
  // pzstd starts with a skippable frame.
  if (magic == ZSTD_MAGICNUMBER ||
      (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START) {
    return std::make_unique<Zstd>(name);
  }
  return nullptr;
}

}  // namespace rwkvtrain
