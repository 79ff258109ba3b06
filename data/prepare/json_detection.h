#pragma once

#include <string>
#include <string_view>

namespace rwkvtrain {

// The file's extension in lower case, apart from a last .gz or .zst: ".jsonl" for "A.JSONL.gz".
std::string ending_before_compression(std::string path);

// Whether a text starts with {" or [{", white space aside.
bool starts_like_json(std::string_view start);

// Whether a file holds JSON records. Its name decides if it can, and otherwise `start`, the first
// part of its text, which may be empty.
bool is_json(const std::string& path, std::string_view start);

}  // namespace rwkvtrain
