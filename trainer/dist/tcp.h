#pragma once

#include <memory>
#include <string>
#include <vector>

#include "trainer/dist/connection.h"

// Opens the sockets at MASTER_ADDR. None of them blocks. Errors are InputError.

struct addrinfo;

namespace rwkvtrain {

using Addresses = std::shared_ptr<addrinfo>;

Addresses resolve_host(const std::string& host, int port);

// Listens on each of the host's addresses that belongs to this machine, and on no other. Port 0
// picks a free port.
std::vector<Socket> listen_at(const std::string& host, int port);

// Returns a closed socket if nothing listens there.
Socket try_to_connect(const Addresses& addresses);

// These describe this machine's end of a socket.
std::string address_of(const Socket& socket);  // in digits
int port_of(const Socket& socket);
bool is_on_loopback(const Socket& socket);

// Whether both ends of a connected socket are on this machine.
bool stays_on_this_machine(const Socket& socket);

}  // namespace rwkvtrain
