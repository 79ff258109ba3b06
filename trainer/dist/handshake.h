#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "model/ops/collectives.h"
#include "trainer/dist/secret.h"

// How rank 0 and a joining rank prove to each other that they hold the secret, without sending it:
//
//   greeting   to rank 0     the protocol's name, and random bytes
//   challenge  from rank 0   the secret's id, random bytes, and a signature
//   proof      to rank 0     the rank's number and the number of ranks, and a signature
//
// A signature covers all that was sent before it. That includes new random bytes from each side, so
// a recorded message is of no use in another connection.

namespace rwkvtrain {

// No message of the handshake is longer.
constexpr size_t kMaxHandshakeBytes = 256;

class LeaderHandshake {
 public:
  bool has_challenged() const { return !transcript_.empty(); }

  // Both return nothing for a message that a rank of this run would not have sent.
  std::optional<std::string> challenge(const Secret& secret, std::string_view greeting);
  std::optional<Membership> check_proof(const Secret& secret, std::string_view proof) const;

 private:
  std::string transcript_;
};

class JoiningHandshake {
 public:
  JoiningHandshake();

  const std::string& greeting() const { return greeting_; }

  // Both return nothing for a message that this run's rank 0 would not have sent.
  static std::optional<std::string> secret_id(std::string_view challenge);
  std::optional<std::string> prove(const Secret& secret, std::string_view challenge,
                                   Membership ranks) const;

 private:
  std::string greeting_;
};

}  // namespace rwkvtrain
