#include "trainer/generate/console.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/signals.h"

namespace rwkvtrain {
namespace {

// A blocking call would be restarted after a signal. False if a stop is requested in the meantime.
bool wait_for(int descriptor, short event) {
  constexpr int kStopCheckMilliseconds = 100;
  for (pollfd request{descriptor, event, 0}; poll(&request, 1, kStopCheckMilliseconds) <= 0;) {
    if (stop_requested()) return false;
  }
  return true;
}

}  // namespace

void LineInput::read_more() {
  if (!wait_for(STDIN_FILENO, POLLIN)) return;
  std::array<char, 4096> block{};
  const ssize_t count = ::read(STDIN_FILENO, block.data(), block.size());
  if (count < 0 && errno != EINTR && errno != EAGAIN) {
    throw InputError("cannot read standard input: {}; give --prompt", std::strerror(errno));
  }
  if (count > 0) unread_ += decoder_.decode({block.data(), static_cast<size_t>(count)});
  ended_ = count == 0;
  if (ended_) decoder_.finish();
}

std::optional<std::string> LineInput::next() {
  while (!stop_requested() && !ended_ && unread_.find('\n') == std::string::npos) read_more();
  if (stop_requested() || unread_.empty()) return {};
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return line;
}

bool TextOutput::write(std::string_view text) {
  if (!text.empty()) inside_line_ = text.back() != '\n';
  while (!text.empty() && !closed_ && wait_for(STDOUT_FILENO, POLLOUT)) {
    const ssize_t count = ::write(STDOUT_FILENO, text.data(), text.size());
    closed_ = count < 0 && errno == EPIPE;
    if (count < 0 && !closed_ && errno != EINTR && errno != EAGAIN) {
      throw RunError("cannot write to standard output: {}", std::strerror(errno));
    }
    if (count > 0) text.remove_prefix(count);
  }
  return !closed_;
}

}  // namespace rwkvtrain
