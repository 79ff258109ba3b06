#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "base/files.h"

namespace rwkvtrain {
namespace {

constexpr size_t kMaxMessageBytes = 4096;
constexpr const char* kEraseLine = "\r\033[K";

std::atomic<bool> silenced = false;

struct Console {
  Console() { logger.set_pattern("%H:%M:%S %v"); }

  std::mutex mutex;
  spdlog::logger logger{"", std::make_shared<spdlog::sinks::stderr_sink_st>()};
  bool showing_progress = false;
};

Console& console() {
  static Console instance;
  return instance;
}

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void write_log(LogLevel level, const std::string& message) {
  if (silenced && level != LogLevel::Error) return;
  const char* label = level == LogLevel::Error     ? "error: "
                      : level == LogLevel::Warning ? "warning: "
                                                   : "";
  const std::string line = label + printable(message, kMaxMessageBytes);
  Console& out = console();
  const std::lock_guard lock(out.mutex);
  if (std::exchange(out.showing_progress, false)) std::fputs(kEraseLine, stderr);
  // This overload takes the text as it is, not as a format.
  out.logger.log(spdlog::source_loc{}, spdlog::level::info, spdlog::string_view_t(line));
}

void silence_log() { silenced = true; }

bool log_is_terminal() {
  static const bool terminal = [] {
    const char* kind = std::getenv("TERM");
    return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
  }();
  return terminal;
}

void show_progress(const std::string& line) {
  if (silenced || !log_is_terminal()) return write_log(LogLevel::Info, line);
  Console& out = console();
  const std::lock_guard lock(out.mutex);
  // A line that wrapped could not be overwritten.
  std::fputs((kEraseLine + line.substr(0, terminal_columns() - 1)).c_str(), stderr);
  out.showing_progress = true;
}

}  // namespace rwkvtrain
