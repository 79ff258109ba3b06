#pragma once

#include <stdexcept>
#include <string>

#include "base/require.h"
#include "base/text.h"

namespace rwkvtrain {

// An error whose message is for the user. It takes the message, or a format and its arguments.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message) : std::runtime_error(message) {}
  template <class First, class... Rest>
  Error(fmt::format_string<const First&, const Rest&...> format, const First& first,
        const Rest&... rest)
      : std::runtime_error(formatted(format, first, rest...)) {}
};

// Bad usage, config or input: exit status 2. The message names the cause and the remedy.
class InputError : public Error {
 public:
  using Error::Error;
};

// A run that started and failed: exit status 1.
class RunError : public Error {
 public:
  using Error::Error;
};

}  // namespace rwkvtrain
