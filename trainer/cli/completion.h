#pragma once

#include <map>
#include <string>
#include <vector>

// The shells' scripts in completion/ ask the program what may come next, so they hold no list of
// commands, options or keys that could go out of date.

namespace rwkvtrain {

struct CommandSyntax {
  std::string name;
  std::map<std::string, bool> options;  // such as "--output", and whether a value follows it
  bool takes_config = false;
};

// What the last of the words after the program's name could become. Files are left to the shell.
std::vector<std::string> complete(const std::vector<CommandSyntax>& commands,
                                  const std::vector<std::string>& words);

}  // namespace rwkvtrain
