#include "data/tokens/llmc.h"

#include "base/bytes.h"

namespace rwkvtrain {
namespace {

constexpr int64_t kHeaderBytes = 1024;

struct Format {
  int32_t magic;
  int32_t version;
  TokenType type;
};
constexpr Format kFormats[] = {{20240520, 1, TokenType::U16}, {20240801, 7, TokenType::U32}};

const Format* format_of(std::string_view bytes) {
  for (const Format& format : kFormats) {
    if (bytes.starts_with(bytes_of(&format.magic, 1))) return &format;
  }
  return nullptr;
}

[[noreturn]] void refuse(const MappedFile& file, const std::string& cause) {
  throw InputError("{} {}; copy it again, or tokenize the data again", file.path().string(), cause);
}

}  // namespace

bool looks_like_llmc_shard(std::string_view bytes) { return format_of(bytes) != nullptr; }

TokenFile open_llmc_shard(const MappedFile& file) {
  const Format* format = format_of(file.bytes());
  require(format != nullptr, "not an llm.c shard");
  if (file.size() < kHeaderBytes) refuse(file, "is cut off inside its header");
  if (const auto version = load<int32_t>(file.bytes().data(), 1); version != format->version) {
    refuse(file, formatted("has llm.c version {}, and only {} is known", version, format->version));
  }
  const int64_t tokens = load<uint32_t>(file.bytes().data(), 2);
  if (const int64_t expected = kHeaderBytes + tokens * size_of(format->type);
      file.size() != expected) {
    refuse(file, formatted("{}: it has {} bytes, and its header's {} tokens make {}",
                           file.size() < expected ? "is cut off" : "is damaged",
                           with_commas(file.size()), with_commas(tokens), with_commas(expected)));
  }
  return {file.path().string(), file, kHeaderBytes, format->type, tokens};
}

}  // namespace rwkvtrain
