#include "trainer/dist/local_launch.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>

#include "base/errors.h"
#include "base/signals.h"
#include "base/stopwatch.h"
#include "trainer/dist/control_plane.h"
#include "trainer/dist/tcp.h"

namespace rwkvtrain {
namespace {

using Children = std::map<pid_t, int>;  // the rank of each process

void signal_all(const Children& children, int number) {
  for (const auto& [process, rank] : children) kill(process, number);
}

bool is_suspended(pid_t process) {
  siginfo_t change{};
  return waitid(P_PID, process, &change, WSTOPPED | WNOHANG | WNOWAIT) == 0 && change.si_pid != 0;
}

// After a failure the ranks exit by themselves, and report it. This kills those that are stuck.
int supervise(Children children) {
  int status = 0;
  std::string first_death;
  std::optional<Stopwatch> since_failure;
  for (bool stopping = false; !children.empty();) {
    // Always SIGTERM: a terminal sends its SIGINT to the ranks too, and a second one kills them.
    if (stop_requested() && !std::exchange(stopping, true)) signal_all(children, SIGTERM);
    int raw = 0;
    const auto ended = children.find(waitpid(-1, &raw, WNOHANG));
    if (ended == children.end()) {
      for (const auto& [process, rank] : children) {
        if (!since_failure) break;
        const bool overdue = since_failure->seconds() > ControlPlane::kSecondsToLeave + 2;
        if (overdue || is_suspended(process)) kill(process, SIGKILL);
      }
      usleep(5000);
      continue;
    }
    if (WIFEXITED(raw)) status = std::max(status, WEXITSTATUS(raw));
    if (WIFSIGNALED(raw) && first_death.empty()) {
      first_death = formatted("rank {} died ({})", ended->second, strsignal(WTERMSIG(raw)));
    }
    if (raw != 0 && !since_failure) since_failure.emplace();
    children.erase(ended);
  }
  if (status == 0 && !first_death.empty()) throw RunError(first_death);  // no rank reported it
  return status;
}

}  // namespace

int launch_locally(int count, const std::function<int(Rendezvous&)>& run_rank) {
  constexpr const char* kLoopback = "127.0.0.1";
  std::vector<Socket> listeners = listen_at(kLoopback, 0);
  const int port = port_of(listeners.front());
  const Secret secret = Secret::generate();
  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, there would be no statuses
  const pid_t launcher = getpid();
  Children children;
  for (int rank = 0; rank < count; ++rank) {
    const pid_t child = fork();
    if (child < 0) {
      throw RunError("cannot start rank {}: {}. Ask for fewer", rank, std::strerror(errno));
    }
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (getppid() != launcher) _exit(1);
      silence_stop_signals();
      Rendezvous rendezvous({{rank, count}, rank, kLoopback, port, true}, secret,
                            std::exchange(listeners, {}));
      return run_rank(rendezvous);
    }
    children[child] = rank;
    listeners.clear();  // only rank 0 keeps them
  }
  return supervise(std::move(children));
}

}  // namespace rwkvtrain
