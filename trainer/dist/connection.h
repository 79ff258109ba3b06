#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rwkvtrain {

// Owns a file descriptor.
class Socket {
 public:
  explicit Socket(int descriptor = -1) : descriptor_(descriptor) {}
  ~Socket();
  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }

  explicit operator bool() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

enum class MessageKind : uint8_t { Training, Saving, Hello, Heartbeat, Failure, Goodbye };

struct Message {
  MessageKind kind = MessageKind::Training;
  std::string bytes;
};

// Messages over a TCP socket. Only `wait` and `close` block, so a rank that has stopped reading
// cannot block the thread that watches it.
class Connection {
 public:
  Connection() = default;
  // Closes if the other side sends a longer message, until `accept_long_messages` is called.
  Connection(Socket socket, size_t max_message_bytes);

  void accept_long_messages();

  bool is_open() const { return static_cast<bool>(socket_); }
  const Socket& socket() const { return socket_; }
  int descriptor() const { return socket_.descriptor(); }
  bool has_unsent() const { return sent_ < outgoing_.size(); }
  short awaited_events() const;  // for poll

  void send(MessageKind kind, std::string_view bytes);
  // Sends and receives as much as possible without blocking. Returns whether anything arrived.
  bool transfer();
  // The next complete message that has arrived, even if the other side has closed since.
  std::optional<Message> take();

  // The next message, unless the time or the connection ends first.
  std::optional<Message> wait(double seconds);
  // Gives the other side this long to read all that was sent.
  void close(double seconds);

 private:
  void flush();
  void wait_for_socket() const;

  Socket socket_;
  size_t max_message_bytes_ = 0;
  std::string incoming_;
  std::string outgoing_;
  size_t sent_ = 0;
};

// Several strings as one, and back.
std::string pack(const std::vector<std::string>& parts);
std::vector<std::string> unpack(std::string_view bytes);

}  // namespace rwkvtrain
