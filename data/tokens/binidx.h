#pragma once

#include "data/tokens/token_file.h"

namespace rwkvtrain {

constexpr std::string_view kBinidxMagic("MMIDIDX\0\0", 9);
constexpr uint64_t kBinidxVersion = 1;

// Opens PREFIX.bin, PREFIX.idx and any PREFIX.mask and PREFIX.meta, and checks the whole index.
// Throws InputError.
TokenFile open_binidx(const std::string& prefix);

}  // namespace rwkvtrain
