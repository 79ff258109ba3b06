#pragma once

#include <string>

#include "base/text.h"

// The log, on standard error. Any thread may write to it. Control characters are escaped, since
// messages quote users' files.

namespace rwkvtrain {

enum class LogLevel { Info, Warning, Error };

void write_log(LogLevel level, const std::string& message);

inline void log_info(const std::string& message) { write_log(LogLevel::Info, message); }

template <class First, class... Rest>
void log_info(fmt::format_string<const First&, const Rest&...> format, const First& first,
              const Rest&... rest) {
  log_info(formatted(format, first, rest...));
}

inline void log_warning(const std::string& message) { write_log(LogLevel::Warning, message); }

template <class First, class... Rest>
void log_warning(fmt::format_string<const First&, const Rest&...> format, const First& first,
                 const Rest&... rest) {
  log_warning(formatted(format, first, rest...));
}

// From now on only errors are logged. Every rank but rank 0 calls this.
void silence_log();

bool log_is_terminal();

// On a terminal, a line that the next one overwrites. Elsewhere, an ordinary line.
void show_progress(const std::string& line);

}  // namespace rwkvtrain
