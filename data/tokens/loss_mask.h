#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "data/tokens/spool.h"
#include "data/tokens/token_file.h"

// PREFIX.mask: a bit for each token of a binidx, set where predicting that token counts in the
// loss. docs/prepare.md gives the layout.

namespace rwkvtrain {

// A mask identifies its binidx by a hash of this many bytes of the .bin, then the whole .idx.
constexpr size_t kMaskHashedBytes = size_t{1} << 20;

// Absent if there is no such file. Throws InputError for a mask that is damaged, or another's.
std::optional<LossMask> open_loss_mask(const std::string& path, const TokenFile& tokens);

// Throws WriteError.
class LossMaskWriter {
 public:
  explicit LossMaskWriter(const std::string& path) : path_(path), words_(path + ".scratch") {}

  void add(int64_t tokens, bool counted);
  void finish(uint64_t binidx_hash);
  // Where every token counts there is no mask, and an earlier one is removed.
  void commit();

 private:
  void add_bits(int64_t count, bool set);

  std::string path_;
  int64_t tokens_ = 0;
  bool needed_ = false;
  Spool words_;
  uint64_t word_ = 0;
  int64_t word_bits_ = 0;
  std::optional<AtomicFile> file_;
};

}  // namespace rwkvtrain
