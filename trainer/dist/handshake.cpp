#include "trainer/dist/handshake.h"

#include "base/bytes.h"
#include "trainer/dist/connection.h"

namespace rwkvtrain {
namespace {

constexpr std::string_view kProtocol = "rwkvtrain ranks 2";
constexpr size_t kNonceBytes = 32;

// The signer's role is signed too, so that neither side's signature can pass for the other's.
std::string signed_by_leader(std::string_view greeting, const std::string& id,
                             const std::string& nonce) {
  return pack({"leader", std::string(greeting), id, nonce});
}

std::string signed_by_joiner(const std::string& transcript, const std::string& membership) {
  return pack({"joiner", transcript, membership});
}

}  // namespace

std::optional<std::string> LeaderHandshake::challenge(const Secret& secret,
                                                      std::string_view greeting) {
  if (!greeting.starts_with(kProtocol) || greeting.size() != kProtocol.size() + kNonceBytes) {
    return {};
  }
  const std::string nonce = random_bytes(kNonceBytes);
  transcript_ = signed_by_leader(greeting, secret.id(), nonce);
  return pack({std::string(kProtocol), secret.id(), nonce, secret.sign(transcript_)});
}

std::optional<Membership> LeaderHandshake::check_proof(const Secret& secret,
                                                       std::string_view proof) const {
  const std::vector<std::string> parts = unpack(proof);
  if (parts.size() != 2 || parts[0].size() != sizeof(Membership) ||
      !secret.verify(signed_by_joiner(transcript_, parts[0]), parts[1])) {
    return {};
  }
  return load<Membership>(parts[0].data());
}

JoiningHandshake::JoiningHandshake()
    : greeting_(std::string(kProtocol) + random_bytes(kNonceBytes)) {}

std::optional<std::string> JoiningHandshake::secret_id(std::string_view challenge) {
  const std::vector<std::string> parts = unpack(challenge);
  if (parts.size() != 4 || parts[0] != kProtocol) return {};
  return parts[1];
}

std::optional<std::string> JoiningHandshake::prove(const Secret& secret, std::string_view challenge,
                                                   Membership ranks) const {
  if (secret_id(challenge) != secret.id()) return {};
  const std::vector<std::string> parts = unpack(challenge);
  const std::string transcript = signed_by_leader(greeting_, secret.id(), parts[2]);
  if (!secret.verify(transcript, parts[3])) return {};
  const std::string membership(bytes_of(&ranks, 1));
  return pack({membership, secret.sign(signed_by_joiner(transcript, membership))});
}

}  // namespace rwkvtrain
