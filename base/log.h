#pragma once

#include <string>

#include "base/text.h"

// The log, on standard error. Any thread may write to it. Control characters are escaped, since
// messages quote users' files.

namespace rwkvtrain {

enum class LogLevel { Info, Warning, Error };

void write_log(LogLevel level, const std::string& message);

template <class... Parts>
void log_info(const Parts&... parts) {
  write_log(LogLevel::Info, concat(parts...));
}

template <class... Parts>
void log_warning(const Parts&... parts) {
  write_log(LogLevel::Warning, concat(parts...));
}

// From now on only errors are written: for every rank but the first.
void silence_log();

bool log_is_terminal();

// On a terminal, a line that the next one overwrites. Elsewhere, an ordinary line.
void show_progress(const std::string& line);

}  // namespace rwkvtrain
