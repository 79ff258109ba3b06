#pragma once

#include "data/tokens/token_file.h"

namespace rwkvtrain {

bool looks_like_llmc_shard(std::string_view bytes);

// Opens a file that looks_like_llmc_shard accepts. Throws InputError if it is damaged.
TokenFile open_llmc_shard(const MappedFile& file);

}  // namespace rwkvtrain
