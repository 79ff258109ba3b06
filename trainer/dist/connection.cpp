#include "trainer/dist/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/bytes.h"
#include "base/errors.h"
#include "base/stopwatch.h"

namespace rwkvtrain {
namespace {

// A message is its length, its kind and its bytes.
constexpr size_t kHeaderBytes = sizeof(uint32_t) + sizeof(MessageKind);
constexpr size_t kMaxMessageBytes = size_t{1} << 28;

}  // namespace

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

Connection::Connection(Socket socket, size_t max_message_bytes)
    : socket_(std::move(socket)), max_message_bytes_(max_message_bytes) {
  const int on = 1;
  setsockopt(descriptor(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

void Connection::accept_long_messages() { max_message_bytes_ = kMaxMessageBytes; }

short Connection::awaited_events() const { return has_unsent() ? POLLIN | POLLOUT : POLLIN; }

void Connection::send(MessageKind kind, std::string_view bytes) {
  require(bytes.size() <= kMaxMessageBytes, "a message between ranks is too long");
  if (!is_open()) return;
  append(outgoing_, static_cast<uint32_t>(bytes.size()));
  append(outgoing_, kind);
  outgoing_ += bytes;
  flush();
}

// A broken socket is left for the next read to find, after the messages that it still holds.
void Connection::flush() {
  while (is_open() && has_unsent()) {
    const ssize_t count = ::send(descriptor(), &outgoing_[sent_], outgoing_.size() - sent_,
                                 MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (count < 0) break;
    sent_ += count;
  }
  outgoing_.clear();
  sent_ = 0;
}

bool Connection::transfer() {
  flush();
  const size_t before = incoming_.size();
  std::array<char, 1 << 16> buffer;
  while (is_open() && incoming_.size() < kHeaderBytes + max_message_bytes_) {
    const ssize_t count = recv(descriptor(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (count > 0) {
      incoming_.append(buffer.data(), count);
    } else {
      socket_ = Socket();
    }
  }
  return incoming_.size() > before;
}

std::optional<Message> Connection::take() {
  if (incoming_.size() < kHeaderBytes) return {};
  const size_t length = load<uint32_t>(incoming_.data());
  if (length > max_message_bytes_) {
    socket_ = Socket();
    return {};
  }
  if (incoming_.size() < kHeaderBytes + length) return {};
  Message message{load<MessageKind>(&incoming_[sizeof(uint32_t)]),
                  incoming_.substr(kHeaderBytes, length)};
  incoming_.erase(0, kHeaderBytes + length);
  return message;
}

void Connection::wait_for_socket() const {
  pollfd request{descriptor(), awaited_events(), 0};
  poll(&request, 1, 50);
}

std::optional<Message> Connection::wait(double seconds) {
  for (const Stopwatch watch;; wait_for_socket()) {
    transfer();
    std::optional<Message> message = take();
    if (message || !is_open() || watch.seconds() >= seconds) return message;
  }
}

// Closing with bytes unread would reset the connection, and could cost the other side our last
// message. So this waits until that side has closed.
void Connection::close(double seconds) {
  for (const Stopwatch watch; is_open() && watch.seconds() < seconds; transfer()) {
    if (!has_unsent()) shutdown(descriptor(), SHUT_WR);
    wait_for_socket();
  }
  socket_ = Socket();
}

std::string pack(const std::vector<std::string>& parts) {
  std::string bytes;
  for (const std::string& part : parts) {
    append<uint64_t>(bytes, part.size());
    bytes += part;
  }
  return bytes;
}

std::vector<std::string> unpack(std::string_view bytes) {
  std::vector<std::string> parts;
  while (bytes.size() >= sizeof(uint64_t)) {
    parts.emplace_back(bytes.substr(sizeof(uint64_t), load<uint64_t>(bytes.data())));
    bytes.remove_prefix(sizeof(uint64_t) + parts.back().size());
  }
  return parts;
}

}  // namespace rwkvtrain
