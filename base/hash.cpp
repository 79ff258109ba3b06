#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/bytes.h"

namespace rwkvtrain {

uint64_t hash_bytes(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

struct Hasher::State {
  XXH3_state_t xxh3;
};

Hasher::Hasher() : state_(std::make_unique<State>()) { XXH3_64bits_reset(&state_->xxh3); }

Hasher::~Hasher() = default;

void Hasher::add(std::string_view bytes) {
  XXH3_64bits_update(&state_->xxh3, bytes.data(), bytes.size());
}

void Hasher::add_number(uint64_t value) { add(bytes_of(&value, 1)); }

uint64_t Hasher::digest() const { return XXH3_64bits_digest(&state_->xxh3); }

std::string to_hex(uint64_t hash) {
  std::string digits(16, '0');
  for (auto digit = digits.rbegin(); hash != 0; hash >>= 4)
    *digit++ = "0123456789abcdef"[hash & 15];
  return digits;
}

}  // namespace rwkvtrain
