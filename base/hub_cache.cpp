#include "base/hub_cache.h"

#include <vector>

#include "base/files.h"

namespace rwkvtrain {

namespace fs = std::filesystem;

fs::path resolve_hub_cache(const fs::path& path) {
  const fs::path snapshots = path / "snapshots";
  if (!is_listed(snapshots)) return path;
  if (is_listed(path / "refs/main")) {
    const MappedFile reference(path / "refs/main");
    const std::string_view revision = reference.bytes();
    return snapshots / revision.substr(0, revision.find_first_of("\r\n"));
  }
  // A download of a given commit or tag leaves no refs/main.
  if (!is_listed(path / "blobs")) return path;
  std::error_code ignored;
  const std::vector<fs::path> revisions(fs::directory_iterator(snapshots, ignored), {});
  if (revisions.size() <= 1) return revisions.empty() ? path : revisions.front();
  throw InputError("{} holds {} revisions, and none is main; name one of the folders in {}",
                   path.string(), revisions.size(), snapshots.string());
}

}  // namespace rwkvtrain
