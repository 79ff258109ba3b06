#include "trainer/cli/completion.h"

#include <algorithm>
#include <span>

#include "trainer/config/keys.h"
#include "trainer/config/presets.h"

namespace rwkvtrain {
namespace {

using Words = std::vector<std::string>;

void add_presets(Words& choices) {
  for (const Preset& preset : all_presets()) choices.emplace_back(preset.name);
}

// `before` is what stands between the command and the word.
Words choices_in(const CommandSyntax& command, std::span<const std::string> before,
                 const std::string& word) {
  bool is_value = false;
  bool is_first = true;
  for (const std::string& earlier : before) {
    const auto option = command.options.find(earlier);
    if (option == command.options.end() && !is_value) is_first = false;
    is_value = option != command.options.end() && option->second;
  }
  Words choices;
  if (is_value) return choices;
  if (word.starts_with('-')) {
    for (const auto& option : command.options) choices.push_back(option.first);
  } else if (command.takes_config && (!is_first || word.find('.') != std::string::npos)) {
    for (const Key& key : all_keys()) choices.push_back(key.name + "=");
  }
  if (is_first && (command.takes_config || command.name == "presets")) add_presets(choices);
  return choices;
}

Words choices_for(const std::vector<CommandSyntax>& commands, std::span<const std::string> words) {
  if (words.size() == 1) {
    if (words[0].starts_with('-')) return {"--help", "--version"};
    Words choices;
    for (const CommandSyntax& command : commands) choices.push_back(command.name);
    add_presets(choices);
    return choices;
  }
  auto command = std::ranges::find(commands, words[0], &CommandSyntax::name);
  if (command != commands.end()) {
    words = words.subspan(1);
  } else {
    command = std::ranges::find(commands, "train", &CommandSyntax::name);
  }
  return choices_in(*command, words.first(words.size() - 1), words.back());
}

}  // namespace

Words complete(const std::vector<CommandSyntax>& commands, const Words& words) {
  if (words.empty()) return complete(commands, {""});
  Words choices = choices_for(commands, words);
  std::erase_if(choices, [&](const auto& choice) { return !choice.starts_with(words.back()); });
  return choices;
}

}  // namespace rwkvtrain
