#pragma once

#include <filesystem>

// The layout in which Hugging Face's clients keep downloads.

namespace rwkvtrain {

// Whether the path exists, also as a broken link, which a copy of the cache may hold.
bool is_listed(const std::filesystem::path& path);

// The current snapshot, if `path` is a repository (models--...) in the hub's cache; else `path`.
std::filesystem::path resolve_hub_cache(const std::filesystem::path& path);

}  // namespace rwkvtrain
