#include "data/corpus/shard.h"

#include <atomic>

#include "data/tokens/binidx.h"
#include "data/tokens/llmc.h"

namespace rwkvtrain {
namespace {

constexpr int64_t kMaxOpenShards = 12'000;  // each takes up to three mappings

std::atomic<int64_t> open_shards = 0;  // of all corpora

TokenFile open_token_file(const Source& source) {
  TokenFile file = source.kind == Source::Kind::Binidx ? open_binidx(source.name)
                                                       : open_llmc_shard(MappedFile(source.name));
  file.file.expect_scattered_reads();
  if (file.mask) file.mask->file.expect_scattered_reads();
  return file;
}

std::filesystem::file_time_type modification_time(const Source& source) {
  std::error_code ignored;  // opening the file reports it
  return std::filesystem::last_write_time(source.data_file(), ignored);
}

}  // namespace

Shard::Shard(const Source& source) : source_(source), modified_(modification_time(source)) {
  if (open_shards >= kMaxOpenShards) return;
  kept_open_.reset(new TokenFile(open_token_file(source)), [](const TokenFile* file) {
    delete file;
    --open_shards;
  });
  ++open_shards;
}

Shard::Shard(TokenFile file) : kept_open_(std::make_shared<TokenFile>(std::move(file))) {}

std::shared_ptr<const TokenFile> Shard::open() const {
  if (kept_open_) return kept_open_;
  auto file = std::make_shared<TokenFile>(open_token_file(source_));
  if (modification_time(source_) == modified_) return file;
  throw InputError("{} has changed since it was first read; put the earlier file back", file->name);
}

}  // namespace rwkvtrain
