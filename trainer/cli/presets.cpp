#include "trainer/cli/presets.h"

#include <algorithm>
#include <sstream>

#include "base/files.h"
#include "trainer/cli/results.h"
#include "trainer/config/presets.h"

namespace rwkvtrain {
namespace {

// The first sentence of the comment that opens it.
std::string summary_of(const Preset& preset) {
  std::istringstream lines{std::string(preset.text)};
  std::string comment;
  for (std::string line; std::getline(lines, line) && line.starts_with("# ");) {
    comment += line.substr(2) + " ";
  }
  return comment.substr(0, std::min(comment.find(". "), comment.find(": ")));
}

std::string listing() {
  size_t width = 0;
  for (const Preset& preset : all_presets()) width = std::max(width, preset.name.size());
  std::string text;
  for (const Preset& preset : all_presets()) {
    text += formatted("{}{}{}\n", preset.name, std::string(width + 2 - preset.name.size(), ' '),
                      summary_of(preset));
  }
  return text;
}

}  // namespace

int run_presets(const PresetsOptions& options) {
  const Preset* preset = find_preset(options.name);
  if (preset == nullptr && !options.name.empty()) {
    throw InputError("there is no preset named {}; choose from {}", printable(options.name),
                     preset_names());
  }
  const std::string text = preset != nullptr ? std::string(preset->text) : listing();
  print_result(text.substr(0, text.find_last_not_of('\n') + 1));
  return 0;
}

}  // namespace rwkvtrain
