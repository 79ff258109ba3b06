#include "trainer/dist/control_plane.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/errors.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "trainer/dist/rendezvous.h"

namespace rwkvtrain {
namespace {

constexpr const char* kResumeHint = "The checkpoints are intact, and the same command resumes";

MessageKind kind_of(Channel channel) {
  return channel == Channel::Training ? MessageKind::Training : MessageKind::Saving;
}

}  // namespace

ControlPlane::ControlPlane(const Placement& placement, std::vector<Connection> connections,
                           Timeouts timeouts)
    : placement_(placement),
      timeouts_(timeouts),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      peers_(connections.size()) {
  for (size_t rank = 0; rank < peers_.size(); ++rank) {
    peers_[rank].watched = leads() != (rank == 0);
    peers_[rank].connection = std::move(connections[rank]);
  }
  watcher_ = std::thread([this] { watch(); });
}

ControlPlane::~ControlPlane() {
  {
    const std::lock_guard lock(mutex_);
    if (!failure_) send_to_all(MessageKind::Goodbye, "");
    leaving_ = true;
  }
  wake_watcher();
  watcher_.join();
  const Stopwatch closing;
  for (Peer& peer : peers_) peer.connection.close(0.5 - closing.seconds());
}

std::string ControlPlane::exchange(Channel channel, std::string bytes, const Combiner& combine) {
  std::unique_lock lock(mutex_);
  throw_if_failed();
  ++own().position[static_cast<size_t>(channel)];
  if (channel == Channel::Training) own().position.back() = 0;
  progressed_at_ = now_;
  if (!leads()) {
    send_to_all(kind_of(channel), bytes);
    return receive(lock, 0, channel);
  }
  std::vector<std::string> parts;
  parts.push_back(std::move(bytes));
  for (int rank = 1; rank < placement_.ranks.count; ++rank) {
    parts.push_back(receive(lock, rank, channel));
  }
  lock.unlock();
  std::string result = combine(parts);
  lock.lock();
  send_to_all(kind_of(channel), result);
  return result;
}

void ControlPlane::mark_progress() {
  const std::lock_guard lock(mutex_);
  throw_if_failed();
  ++own().position.back();
  progressed_at_ = now_;
}

bool ControlPlane::set_busy(bool busy) {
  const std::lock_guard lock(mutex_);
  ++own().position.back();
  progressed_at_ = now_;
  return std::exchange(own().busy, busy ? 1 : 0) != 0;
}

void ControlPlane::fail(int status, const std::string& message) {
  const std::lock_guard lock(mutex_);
  // Where all ranks meet the same error, naming the one that was quickest would mislead.
  if (failure_ && failure_->message.ends_with(message)) failure_->message = message;
  record({status, leads() ? message : formatted("rank {}: {}", placement_.ranks.own, message),
          leads()});
}

std::optional<Failure> ControlPlane::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void ControlPlane::send_to_all(MessageKind kind, std::string_view bytes) {
  for (Peer& peer : peers_) {
    peer.connection.send(kind, bytes);
    if (peer.connection.has_unsent()) wake_watcher();
  }
}

std::string ControlPlane::receive(std::unique_lock<std::mutex>& lock, int rank, Channel channel) {
  std::deque<std::string>& inbox = peers_[rank].inbox[static_cast<size_t>(channel)];
  changed_.wait(lock, [&] { return !inbox.empty() || failure_; });
  if (inbox.empty()) throw_if_failed();
  std::string bytes = std::move(inbox.front());
  inbox.pop_front();
  return bytes;
}

void ControlPlane::throw_if_failed() const {
  if (failure_) throw RunError(failure_->message);
}

void ControlPlane::record(Failure failure) {
  if (failure_) return;
  send_to_all(MessageKind::Failure, static_cast<char>(failure.status) + failure.message);
  failure_ = std::move(failure);
  failed_at_ = now_;
  changed_.notify_all();
}

void ControlPlane::lose(int rank, const std::string& how) {
  peers_[rank].watched = false;
  peers_[rank].connection.close(0);
  // The ranks of our own launch share a terminal, where one line is enough.
  const bool ours_to_log = !placement_.own_launch || placement_.ranks.own <= 1;
  record({1, formatted("rank {} {}. {}", rank, how, kResumeHint), ours_to_log});
}

void ControlPlane::hear(int rank) {
  Peer& peer = peers_[rank];
  if (peer.connection.transfer()) peer.last_heard = now_;
  while (std::optional<Message> message = peer.connection.take()) {
    std::string& bytes = message->bytes;
    if (message->kind == MessageKind::Training || message->kind == MessageKind::Saving) {
      peer.inbox[message->kind == MessageKind::Training ? 0 : 1].push_back(std::move(bytes));
      changed_.notify_all();
    } else if (message->kind == MessageKind::Heartbeat && bytes.size() == sizeof(Heartbeat)) {
      const auto heartbeat = load<Heartbeat>(bytes.data());
      if (std::exchange(peer.heartbeat, heartbeat) != heartbeat) progressed_at_ = now_;
    } else if (message->kind == MessageKind::Failure && !bytes.empty()) {
      record({bytes[0], bytes.substr(1), leads()});
    } else if (message->kind == MessageKind::Goodbye) {
      peer.watched = false;
    }
  }
  if (!peer.watched) return;
  if (!peer.connection.is_open()) {
    lose(rank, "died, or its connection broke");
  } else if (now_ - peer.last_heard > timeouts_.rank) {
    lose(rank, formatted("has not answered for {} s (run.rank_timeout)", timeouts_.rank));
  }
}

// Finds a rank whose process lives, but whose work has stopped.
void ControlPlane::check_progress() {
  const bool busy = std::any_of(peers_.begin(), peers_.end(),
                                [](const Peer& peer) { return peer.heartbeat.busy != 0; });
  const double limit = busy ? timeouts_.busy : timeouts_.rank;
  if (failure_ || now_ - progressed_at_ <= limit) return;
  // A rank that fell silent when all stopped is the better explanation, and is about to be named.
  auto lowest = own().position;
  for (const Peer& peer : peers_) {
    if (peer.watched && now_ - peer.last_heard > timeouts_.rank / 2) return;
    lowest = std::min(lowest, peer.heartbeat.position);
  }
  std::vector<int> behind;
  for (int rank = 0; rank < placement_.ranks.count; ++rank) {
    if (peers_[rank].heartbeat.position == lowest) behind.push_back(rank);
  }
  record({1,
          formatted("{} made no progress for {} s ({}): a GPU, a disk or the network hangs, or "
                    "that time is too short. {}",
                    name_ranks(behind), limit, busy ? "run.busy_timeout" : "run.rank_timeout",
                    kResumeHint),
          true});
}

void ControlPlane::watch() {
  const double beat = std::min(0.5, timeouts_.rank / 10);
  double next_beat = 0;
  Stopwatch clock;
  for (std::unique_lock lock(mutex_); !leaving_;) {
    now_ += std::min(clock.restart(), 2 * beat);
    for (int rank = 0; rank < placement_.ranks.count; ++rank) hear(rank);
    if (now_ >= next_beat) {
      send_to_all(MessageKind::Heartbeat, bytes_of(&own(), 1));
      next_beat = now_ + beat;
      if (leads()) check_progress();
    }
    if (failure_ && now_ - failed_at_ > kSecondsToLeave) {
      if (failure_->ours_to_log) write_log(LogLevel::Error, failure_->message);
      _exit(failure_->status);
    }

    std::vector<pollfd> requests{{wake_.descriptor(), POLLIN, 0}};
    for (const Peer& peer : peers_) {
      const Connection& each = peer.connection;
      if (each.is_open()) requests.push_back({each.descriptor(), each.awaited_events(), 0});
    }
    const int milliseconds = 1 + static_cast<int>(1000 * (next_beat - now_));
    lock.unlock();
    poll(requests.data(), requests.size(), milliseconds);
    if (eventfd_t count = 0; requests[0].revents != 0) eventfd_read(wake_.descriptor(), &count);
    lock.lock();
  }
}

void ControlPlane::wake_watcher() const { eventfd_write(wake_.descriptor(), 1); }

}  // namespace rwkvtrain
