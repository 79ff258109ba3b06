#pragma once

#include <span>
#include <string>
#include <string_view>

// The files of configs/ are built into the program, so that it finds them wherever it is put.

namespace rwkvtrain {

struct Preset {
  std::string_view name;  // the file's, without .yaml
  std::string_view text;
};

std::span<const Preset> all_presets();
std::string preset_names();  // with commas between them

const Preset* find_preset(std::string_view name);  // null if there is none

// The preset that a CONFIG argument names. Null if there is none, or if a file has that name.
const Preset* preset_for(const std::string& config);

}  // namespace rwkvtrain
