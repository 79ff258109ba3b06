#pragma once

#include <cstdint>
#include <string>

namespace rwkvtrain {

constexpr int64_t kMaxConfigBytes = int64_t{1} << 20;

// A config file, a pipe or a preset, as UTF-8. Throws InputError if the file is missing, too large
// or not text.
std::string read_config_text(const std::string& file);

// For the message about a config that was refused: names the first line with a tab, a no-break
// space or a Markdown fence, which are hard to see as the cause. Empty if there is none.
std::string hint_at_stray_characters(const std::string& text);

}  // namespace rwkvtrain
