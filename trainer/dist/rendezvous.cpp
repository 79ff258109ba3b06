#include "trainer/dist/rendezvous.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <deque>
#include <thread>

#include "base/files.h"
#include "base/log.h"
#include "base/signals.h"
#include "base/stopwatch.h"
#include "trainer/dist/handshake.h"
#include "trainer/dist/tcp.h"

namespace rwkvtrain {
namespace {

// After the handshake, a Hello holds kStop in either direction, or nothing when all have joined.
constexpr std::string_view kStop = "stop";
constexpr auto kRetryPause = std::chrono::milliseconds(20);
constexpr const char* kRemedy =
    "See that every rank was started, by the same user and with the same MASTER_ADDR, MASTER_PORT "
    "and run.dir, or raise run.rank_timeout";

// A stop signal waits two seconds, so that ranks that start together still meet and stop together.
bool should_give_up(const Stopwatch& waiting) { return stop_requested() && waiting.seconds() > 2; }

// Rank 0's side. Any process may connect, so until a caller has proved the secret, it is never
// waited for, never believed, and given only a little memory.
class Reception {
 public:
  Reception(const Placement& placement, const Secret& secret, std::vector<Socket> listeners)
      : host_(placement.address),
        secret_(secret),
        listeners_(std::move(listeners)),
        ranks_(placement.ranks.count) {}

  std::optional<std::vector<Connection>> receive_all(double seconds) {
    constexpr double kSecondsBeforeNotice = 10;
    bool noticed = false;
    for (const Stopwatch watch; !absent().empty();) {
      const auto asks_to_stop = [](Connection& rank) {
        const std::optional<Message> message = rank.wait(0);
        return message && message->bytes == kStop;
      };
      if (should_give_up(watch) || std::any_of(ranks_.begin(), ranks_.end(), asks_to_stop)) {
        tell_ranks(MessageKind::Hello, kStop);
        return {};
      }
      if (watch.seconds() > seconds) {
        const std::string message =
            formatted("{} did not join within {} s. {}. {}", name_ranks(absent()), seconds,
                      describe_listeners(), kRemedy);
        tell_ranks(MessageKind::Failure, message);
        throw RunError(message);
      }
      if (watch.seconds() > kSecondsBeforeNotice && !std::exchange(noticed, true)) {
        log_info("waiting for {}. {}", name_ranks(absent()), describe_listeners());
      }
      wait_for_traffic();
      for (const Socket& listener : listeners_) accept_caller(listener);
      for (Caller& caller : callers_) hear(caller);
      std::erase_if(callers_, [](const Caller& caller) { return !caller.connection.is_open(); });
    }
    tell_ranks(MessageKind::Hello, "");
    return std::move(ranks_);
  }

 private:
  struct Caller {
    Connection connection;
    LeaderHandshake handshake;
  };

  // Beyond this the oldest caller is dropped, so that silent ones cannot use up the file
  // descriptors. A rank that is dropped connects again.
  static constexpr size_t kMaxCallers = 256;

  std::vector<int> absent() const {
    std::vector<int> absent;
    for (int rank = 1; rank < std::ssize(ranks_); ++rank) {
      if (!ranks_[rank].is_open()) absent.push_back(rank);
    }
    return absent;
  }

  // Debian and Ubuntu map a machine's own name to loopback, which the user may not expect.
  std::string describe_listeners() const {
    const Socket& first = listeners_.front();
    const std::string where =
        formatted("Rank 0 listens at {}, port {}", address_of(first), port_of(first));
    if (host_ == address_of(first) || host_ == "localhost" ||
        !std::all_of(listeners_.begin(), listeners_.end(), is_on_loopback)) {
      return where;
    }
    return formatted(
        "{}, since {} means loopback on its machine. Other machines can join only if MASTER_ADDR "
        "is rank 0's IP address",
        where, printable(host_));
  }

  void wait_for_traffic() const {
    std::vector<pollfd> requests;
    for (const Socket& listener : listeners_)
      requests.push_back({listener.descriptor(), POLLIN, 0});
    for (const Caller& each : callers_)
      requests.push_back({each.connection.descriptor(), POLLIN, 0});
    poll(requests.data(), requests.size(), 20);
  }

  void accept_caller(const Socket& listener) {
    Socket socket(accept4(listener.descriptor(), nullptr, nullptr, SOCK_CLOEXEC));
    const bool is_full = socket ? callers_.size() >= kMaxCallers : errno == EMFILE;
    if (is_full && !callers_.empty()) callers_.pop_front();
    if (socket) callers_.push_back({Connection(std::move(socket), kMaxHandshakeBytes), {}});
  }

  void hear(Caller& caller) {
    const std::optional<Message> message = caller.connection.wait(0);
    if (!message) return;
    if (caller.handshake.has_challenged()) {
      if (const auto membership = caller.handshake.check_proof(secret_, message->bytes)) {
        return admit(std::move(caller.connection), *membership);
      }
    } else if (const auto challenge = caller.handshake.challenge(secret_, message->bytes)) {
      return caller.connection.send(MessageKind::Hello, *challenge);
    }
    caller.connection.close(0);
  }

  void admit(Connection connection, Membership membership) {
    const auto refuse = [&](const std::string& cause) {
      const std::string message = formatted(
          "{}. Check the launcher's variables, and give each run its own MASTER_PORT", cause);
      connection.send(MessageKind::Goodbye, message);
      tell_ranks(MessageKind::Goodbye, message);
      throw InputError(message);
    };
    const auto [rank, count] = membership;
    if (count != std::ssize(ranks_) || rank < 1 || rank >= count) {
      refuse(formatted("rank {} was started as one of {}, and rank 0 as one of {}", rank, count,
                       ranks_.size()));
    }
    if (ranks_[rank].is_open()) refuse(formatted("two processes were started as rank {}", rank));
    connection.accept_long_messages();
    ranks_[rank] = std::move(connection);
  }

  void tell_ranks(MessageKind kind, std::string_view message) {
    for (Connection& each : ranks_) each.send(kind, message);
  }

  std::string host_;
  const Secret& secret_;
  std::vector<Socket> listeners_;
  std::vector<Connection> ranks_;
  std::deque<Caller> callers_;  // connections that have not yet proved the secret, oldest first
};

}  // namespace

Rendezvous::Rendezvous(Placement placement, std::filesystem::path run_dir)
    : placement_(std::move(placement)), run_dir_(std::move(run_dir)) {
  if (placement_.ranks.own != 0) return;
  listeners_ = listen_at(placement_.address, placement_.port);
  secret_file_.emplace(secret_.emplace(Secret::generate()), run_dir_);
}

Rendezvous::Rendezvous(Placement placement, Secret secret, std::vector<Socket> listeners)
    : placement_(std::move(placement)),
      listeners_(std::move(listeners)),
      secret_(std::move(secret)) {}

std::optional<std::vector<Connection>> Rendezvous::meet(double seconds) {
  if (placement_.ranks.own == 0) {
    auto connections = Reception(placement_, *secret_, std::move(listeners_)).receive_all(seconds);
    if (secret_file_) secret_file_->erase();
    return connections;
  }
  std::optional<Connection> leader = join(seconds);
  if (!leader) return {};
  std::vector<Connection> connections(placement_.ranks.count);
  connections[0] = std::move(*leader);
  return connections;
}

std::optional<Connection> Rendezvous::join(double seconds) {
  const Addresses addresses = resolve_host(placement_.address, placement_.port);
  for (const Stopwatch watch; watch.seconds() < seconds; std::this_thread::sleep_for(kRetryPause)) {
    Connection leader(try_to_connect(addresses), kMaxHandshakeBytes);
    // The extra second lets rank 0's timeout come first, since it knows which ranks are missing.
    const auto ask = [&](std::string_view bytes) {
      leader.send(MessageKind::Hello, bytes);
      std::optional<Message> answer;
      for (const Stopwatch asked; !answer && leader.is_open() && asked.seconds() < seconds + 1;) {
        if (should_give_up(watch)) break;
        answer = leader.wait(0.1);
      }
      return answer;
    };

    const JoiningHandshake handshake;
    const std::string challenge = ask(handshake.greeting()).value_or(Message()).bytes;
    if (const auto id = JoiningHandshake::secret_id(challenge)) read_secret(*id);
    std::optional<Message> answer;
    if (const auto proof =
            secret_ ? handshake.prove(*secret_, challenge, placement_.ranks) : std::nullopt) {
      leader.accept_long_messages();
      answer = ask(*proof);
    }

    if (answer ? answer->bytes == kStop : should_give_up(watch)) {
      leader.send(MessageKind::Hello, kStop);
      return {};
    }
    if (!answer) continue;
    if (answer->kind == MessageKind::Hello && answer->bytes.empty()) return leader;
    if (answer->kind == MessageKind::Goodbye) throw InputError(answer->bytes);
    if (answer->kind == MessageKind::Failure) throw RunError(answer->bytes);
  }
  throw RunError("rank {} did not reach rank 0 at {}:{} within {} s. {}", placement_.ranks.own,
                 placement_.address, placement_.port, seconds, kRemedy);
}

// Rank 0 flushes the file before it names it, so a shared file system already shows it.
void Rendezvous::read_secret(const std::string& id) {
  if (placement_.own_launch || (secret_ && secret_->id() == id)) return;
  secret_ = Secret::read(run_dir_, id);
  if (secret_) return;
  const std::string cause = std::strerror(errno);
  throw InputError(
      "rank {} cannot see the run.dir of rank 0: the secret that admits it cannot be read in {} "
      "({}). Start all ranks as one user, with one run.dir on a file system that their machines "
      "share, and give each run its own MASTER_PORT",
      placement_.ranks.own, std::filesystem::absolute(run_dir_).string(), cause);
}

std::string name_ranks(const std::vector<int>& ranks) {
  constexpr size_t kMostNamed = 16;
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t i = 0; i < std::min(ranks.size(), kMostNamed); ++i) {
    text += formatted("{}{}", i > 0 ? ", " : "", ranks[i]);
  }
  return ranks.size() > kMostNamed ? formatted("{} and {} more", text, ranks.size() - kMostNamed)
                                   : text;
}

}  // namespace rwkvtrain
