#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace rwkvtrain {

// XXH3, 64 bits, as `xxhsum -H3` prints it. It detects damage, not forgery.
uint64_t hash_bytes(std::string_view bytes);

// The same hash, of bytes that come in pieces.
class Hasher {
 public:
  Hasher();
  ~Hasher();
  Hasher(const Hasher&) = delete;
  Hasher& operator=(const Hasher&) = delete;

  void add(std::string_view bytes);
  void add_number(uint64_t value);
  uint64_t digest() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

std::string to_hex(uint64_t hash);  // always 16 digits

}  // namespace rwkvtrain
