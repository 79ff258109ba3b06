#include "trainer/dist/tcp.h"

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "base/files.h"
#include "trainer/dist/placement.h"

namespace rwkvtrain {
namespace {

Socket open_socket(const addrinfo& address) {
  return Socket(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

std::string in_digits(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> digits{};
  getnameinfo(address, size, digits.data(), digits.size(), nullptr, 0, NI_NUMERICHOST);
  return digits.data();
}

// `get_end` is getsockname or getpeername.
std::string address_of_end(const Socket& socket, int (*get_end)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage address{};
  socklen_t size = sizeof(address);
  get_end(socket.descriptor(), reinterpret_cast<sockaddr*>(&address), &size);
  return in_digits(reinterpret_cast<sockaddr*>(&address), size);
}

}  // namespace

Addresses resolve_host(const std::string& host, int port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    throw InputError("cannot find MASTER_ADDR ({}): {}. Set it to the address of rank 0's machine",
                     printable(host), gai_strerror(error));
  }
  return {found, freeaddrinfo};
}

std::vector<Socket> listen_at(const std::string& host, int port) {
  const auto addresses = resolve_host(host, port);
  std::vector<Socket> listeners;
  for (const addrinfo* each = addresses.get(); each != nullptr; each = each->ai_next) {
    const std::string digits = in_digits(each->ai_addr, each->ai_addrlen);
    const auto listens_there = [&](const Socket& other) { return address_of(other) == digits; };
    if (std::any_of(listeners.begin(), listeners.end(), listens_there)) continue;
    Socket listener = open_socket(*each);
    const int on = 1;
    if (listener &&
        setsockopt(listener.descriptor(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
        bind(listener.descriptor(), each->ai_addr, each->ai_addrlen) == 0 &&
        listen(listener.descriptor(), kMaxRanks) == 0) {
      listeners.push_back(std::move(listener));
    } else if (errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT) {
      throw InputError("rank 0 cannot listen on port {}: {}. Choose another MASTER_PORT", port,
                       std::strerror(errno));
    }
  }
  if (!listeners.empty()) return listeners;
  throw InputError(
      "rank 0 cannot listen at MASTER_ADDR ({}), which is not an address of its machine. If that "
      "address is forwarded to rank 0, as to a container, give rank 0 its own address in "
      "MASTER_ADDR",
      printable(host));
}

Socket try_to_connect(const Addresses& addresses) {
  for (const addrinfo* each = addresses.get(); each != nullptr; each = each->ai_next) {
    Socket socket = open_socket(*each);
    if (connect(socket.descriptor(), each->ai_addr, each->ai_addrlen) == 0) return socket;
    pollfd request{socket.descriptor(), POLLOUT, 0};
    if (errno == EINPROGRESS && poll(&request, 1, 2000) == 1 && request.revents == POLLOUT) {
      return socket;
    }
  }
  return Socket();
}

std::string address_of(const Socket& socket) { return address_of_end(socket, getsockname); }

int port_of(const Socket& socket) {
  sockaddr_in6 address{};  // IPv4 keeps its port in the same place
  socklen_t size = sizeof(address);
  getsockname(socket.descriptor(), reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

bool is_on_loopback(const Socket& socket) {
  const std::string address = address_of(socket);
  return address == "::1" || address.starts_with("127.");
}

bool stays_on_this_machine(const Socket& socket) {
  return is_on_loopback(socket) || address_of(socket) == address_of_end(socket, getpeername);
}

}  // namespace rwkvtrain
