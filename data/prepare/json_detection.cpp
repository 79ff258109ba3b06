#include "data/prepare/json_detection.h"

#include <cctype>
#include <filesystem>

namespace rwkvtrain {

std::string ending_before_compression(std::string path) {
  for (char& letter : path) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  const std::filesystem::path name = path;
  const std::string ending = name.extension().string();
  const bool compressed = ending == ".gz" || ending == ".zst" || ending == ".zstd";
  return compressed ? name.stem().extension().string() : ending;
}

bool starts_like_json(std::string_view start) {
  std::string marks;
  for (size_t at = 0; at < start.size() && marks.size() < 3; ++at) {
    if (std::isspace(static_cast<unsigned char>(start[at])) == 0) marks += start[at];
  }
  return marks.starts_with("{\"") || marks == "[{\"";
}

bool is_json(const std::string& path, std::string_view start) {
  const std::string ending = ending_before_compression(path);
  if (ending == ".json" || ending == ".jsonl" || ending == ".ndjson") return true;
  return ending != ".txt" && ending != ".md" && starts_like_json(start);
}

}  // namespace rwkvtrain
