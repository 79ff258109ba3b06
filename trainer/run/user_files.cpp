#include "trainer/run/user_files.h"

#include <fstream>

#include "base/files.h"
#include "base/hash.h"
#include "base/log.h"
#include "trainer/config/keys.h"

namespace rwkvtrain {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfigHeading =
    "# Written by rwkvtrain at each start: every key, resolved.\n";

// config.LABEL.yaml for number 1, and then config.LABEL-2.yaml and so on.
fs::path labelled_name(const fs::path& path, const char* label, int number) {
  return path.parent_path() / formatted("{}.{}{}{}", path.stem().string(), label,
                                        number > 1 ? formatted("-{}", number) : "",
                                        path.extension().string());
}

bool has_config_heading(const fs::path& path) {
  if (std::error_code ignored; !fs::is_regular_file(fs::symlink_status(path, ignored))) {
    return false;
  }
  std::string start(kConfigHeading.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kConfigHeading;
}

std::string checksum_line(std::string_view text) {
  return formatted("# Checksum of the lines above: {}\n", to_hex(hash_bytes(text)));
}

bool is_unedited(const fs::path& config) {
  const MappedFile file(config);
  const std::string_view text = file.bytes();
  return text.ends_with(checksum_line(text.substr(0, text.size() - checksum_line("").size())));
}

}  // namespace

fs::path earlier_name(const fs::path& path) {
  int number = 1;
  while (is_listed(labelled_name(path, "earlier", number))) ++number;
  return labelled_name(path, "earlier", number);
}

void keep_copy(const fs::path& path, const std::string& reason) {
  const fs::path copy = earlier_name(path);
  write_file_atomically(copy, MappedFile(path).bytes());
  log_info("{} {}, so a copy is kept as {}", path.string(), reason, copy.string());
}

void write_resolved_config(const fs::path& run_dir, const Config& resolved, bool resumes) {
  const fs::path usual = run_dir / "config.yaml";
  fs::path path = usual;
  for (int number = 1; is_listed(path) && !has_config_heading(path); ++number) {
    path = labelled_name(usual, "resolved", number);
  }
  if (path != usual) {
    log_info("{} is yours, so the resolved config is written to {}", usual.string(), path.string());
  }
  std::string text = formatted("{}{}", kConfigHeading, to_yaml(resolved));
  text += checksum_line(text);
  if (is_listed(path) && MappedFile(path).bytes() != text) {
    if (!resumes) {
      keep_copy(path, "is from another start");
    } else if (!is_unedited(path)) {
      keep_copy(path, "may have been edited");
    }
  }
  write_file_atomically(path, text);
}

}  // namespace rwkvtrain
