#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/files.h"

namespace rwkvtrain {

// Each entry's name, and its bytes inside the mapped file.
using ZipEntries = std::map<std::string, std::string_view>;

bool looks_like_zip(std::string_view bytes);

// Reads a zip or zip64 whose entries are not compressed, and checks every CRC. Throws InputError.
ZipEntries read_zip(const MappedFile& file, int64_t max_entries);

}  // namespace rwkvtrain
