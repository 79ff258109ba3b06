#pragma once

#include <stdexcept>
#include <string>

#include "base/text.h"

namespace rwkvtrain {

// Bad usage, config or input: exit status 2. The message names the cause and the remedy.
class InputError : public std::runtime_error {
 public:
  template <class... Parts>
  explicit InputError(const std::string& first, const Parts&... rest)
      : std::runtime_error(concat(first, rest...)) {}
};

// A run that started and failed: exit status 1.
class RunError : public std::runtime_error {
 public:
  template <class... Parts>
  explicit RunError(const std::string& first, const Parts&... rest)
      : std::runtime_error(concat(first, rest...)) {}
};

// States what only a bug of ours can make false. It is checked in every build.
inline void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(std::string("internal error: ") + what);
}

}  // namespace rwkvtrain
