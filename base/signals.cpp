#include "base/signals.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <string_view>

namespace rwkvtrain {
namespace {

// `timeout` signals the process and then its group. That is one request, not two.
constexpr int64_t kEchoNanoseconds = 20'000'000;

std::atomic<bool> requested = false;
std::atomic<bool> silenced = false;
std::atomic<int64_t> first_interrupt = 0;

int64_t nanoseconds_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

void on_signal(int number) {
  const int saved_errno = errno;
  const int64_t now = nanoseconds_now();
  int64_t first = 0;
  if (number == SIGINT && !first_interrupt.compare_exchange_strong(first, now) &&
      now - first > kEchoNanoseconds) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  } else if (!requested.exchange(true) && !silenced) {
    const std::string_view note =
        number == SIGINT ? "\nstopping after this step; interrupt again to leave without saving\n"
                         : "\nstopping after this step\n";
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, note.data(), note.size());
  }
  errno = saved_errno;
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGUSR1}) sigaction(number, &action, nullptr);

  struct sigaction hangup {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // unless under nohup

  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

void silence_stop_signals() { silenced = true; }

bool stop_requested() { return requested; }

}  // namespace rwkvtrain
