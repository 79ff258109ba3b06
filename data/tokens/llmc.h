#pragma once

#include "data/tokens/token_file.h"

namespace rwkvtrain {

bool looks_like_llmc_shard(std::string_view bytes);

// For a file of which that is true. Throws InputError.
TokenFile open_llmc_shard(const MappedFile& file);

}  // namespace rwkvtrain
