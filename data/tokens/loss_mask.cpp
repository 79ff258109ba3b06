#include "data/tokens/loss_mask.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/hash.h"

namespace rwkvtrain {
namespace {

constexpr std::string_view kMagic = "RWKVMASK";
constexpr uint64_t kVersion = 1;
constexpr int64_t kHeaderBytes = 32;
constexpr int64_t kWordBits = 64;

uint64_t hash_binidx(const TokenFile& tokens) {
  Hasher hasher;
  hasher.add(tokens.file.bytes().substr(0, kMaskHashedBytes));
  hasher.add(tokens.index->file.bytes());
  tokens.index->file.release_pages();
  return hasher.digest();
}

}  // namespace

std::optional<LossMask> open_loss_mask(const std::string& path, const TokenFile& tokens) {
  // A dangling link is a mask that went missing, not the absence of one.
  if (!is_listed(path)) return {};
  const MappedFile file(path);
  const auto refuse = [&](const std::string& cause) {
    throw InputError(
        "{} {}; copy or prepare the data again, or remove the mask to train on every token", path,
        cause);
  };
  if (file.size() < kHeaderBytes) refuse("is cut off inside its header");
  if (!file.bytes().starts_with(kMagic))
    refuse(formatted("is not a loss mask: it lacks the magic {}", kMagic));
  const char* header = file.bytes().data();
  if (const auto version = load<uint64_t>(header, 1); version != kVersion) {
    refuse(formatted("has mask version {}, and only {} is known", version, kVersion));
  }
  if (load<int64_t>(header, 2) != tokens.tokens ||
      load<uint64_t>(header, 3) != hash_binidx(tokens)) {
    refuse(formatted("does not belong to {}: it was written for other tokens", tokens.name));
  }
  const int64_t expected = kHeaderBytes + (tokens.tokens + kWordBits - 1) / kWordBits * 8;
  if (file.size() != expected) {
    refuse(formatted("is cut off or damaged: it has {} bytes in place of {}",
                     with_commas(file.size()), with_commas(expected)));
  }
  return LossMask{file, file.bytes().substr(kHeaderBytes)};
}

void LossMaskWriter::add(int64_t tokens, bool counted) {
  if (!needed_ && !counted && tokens > 0) {
    needed_ = true;
    add_bits(tokens_, true);
  }
  if (needed_) add_bits(tokens, counted);
  tokens_ += tokens;
}

void LossMaskWriter::add_bits(int64_t count, bool set) {
  while (count > 0) {
    const int64_t bits = std::min(count, kWordBits - word_bits_);
    if (set) word_ |= ~uint64_t{0} >> (kWordBits - bits) << word_bits_;
    count -= bits;
    word_bits_ += bits;
    if (word_bits_ < kWordBits) return;
    words_.write(bytes_of(&word_, 1));
    word_ = 0;
    word_bits_ = 0;
  }
}

void LossMaskWriter::finish(uint64_t binidx_hash) {
  if (!needed_) return;
  if (word_bits_ > 0) add_bits(kWordBits - word_bits_, false);
  std::string header(kMagic);
  append(header, kVersion);
  append(header, tokens_);
  append(header, binidx_hash);
  file_.emplace(path_).write(header);
  words_.read_all([&](std::string_view piece) { file_->write(piece); });
}

void LossMaskWriter::commit() {
  if (file_) return file_->commit();
  std::error_code error;
  std::filesystem::remove(path_, error);
  if (error) throw WriteError("remove", path_, error.value());
}

}  // namespace rwkvtrain
