#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <string>

#include "base/files.h"

namespace rwkvtrain::test {

// Succeeds when the action throws an InputError whose message holds every one of the parts.
inline testing::AssertionResult refuses(const std::function<void()>& action,
                                        std::initializer_list<std::string> parts) {
  try {
    action();
  } catch (const InputError& error) {
    for (const std::string& part : parts) {
      if (std::string(error.what()).find(part) != std::string::npos) continue;
      return testing::AssertionFailure() << "no \"" << part << "\" in: " << error.what();
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "it was accepted";
}

// Writes a file and returns its path.
inline std::string put_file(const std::filesystem::path& path, std::string_view bytes) {
  std::filesystem::remove(path);  // an earlier one may still be mapped
  OutputFile(path).write(bytes);
  return path.string();
}

}  // namespace rwkvtrain::test
