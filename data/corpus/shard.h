#pragma once

#include <filesystem>
#include <memory>

#include "data/corpus/sources.h"
#include "data/tokens/token_file.h"

namespace rwkvtrain {

// One token file of a corpus. Linux lets a process map about 65,000 files, so the first few
// thousand shards stay open, and each of the others is opened for as long as it is read.
class Shard {
 public:
  // Opens a binidx or an llm.c shard. This and `open` throw InputError for a damaged file.
  explicit Shard(const Source& source);
  // Tokens that were just made from text. They stay open, since their files may be gone.
  explicit Shard(TokenFile file);

  // Refuses a file that is opened again and has changed.
  std::shared_ptr<const TokenFile> open() const;

  void release_pages() const {
    if (kept_open_) kept_open_->release_pages();
  }
  bool is_from_text() const { return source_.name.empty(); }

 private:
  Source source_{};
  std::filesystem::file_time_type modified_;
  std::shared_ptr<const TokenFile> kept_open_;
};

}  // namespace rwkvtrain
