#include "trainer/config/presets.h"

#include <algorithm>
#include <filesystem>

#include "base/text.h"

namespace rwkvtrain {
namespace {

constexpr Preset kPresets[] = {
#include "presets.inc"  // which cmake/presets.cmake writes
};

}  // namespace

std::span<const Preset> all_presets() { return kPresets; }

std::string preset_names() {
  std::string names;
  for (const Preset& preset : kPresets)
    names += formatted("{}{}", names.empty() ? "" : ", ", preset.name);
  return names;
}

const Preset* find_preset(std::string_view name) {
  const Preset* found = std::ranges::find(kPresets, name, &Preset::name);
  return found != std::end(kPresets) ? found : nullptr;
}

const Preset* preset_for(const std::string& config) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(config, ignored) ? nullptr : find_preset(config);
}

}  // namespace rwkvtrain
