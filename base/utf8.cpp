#include "base/utf8.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/bytes.h"

namespace rwkvtrain {
namespace {

constexpr std::string_view kReplacement = "\xef\xbf\xbd";

// The character of several bytes that starts a text, or should.
struct Character {
  size_t length;  // by its first byte
  size_t valid;   // how many of those are there and right
};

Character first_character(std::string_view text) {
  const auto byte = [&](size_t at) { return static_cast<unsigned char>(text[at]); };
  const unsigned lead = byte(0);
  if (lead < 0xc2 || lead > 0xf4) return {1, 0};
  const size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  const unsigned lowest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  const unsigned highest = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  if (text.size() < 2 || byte(1) < lowest || byte(1) > highest) return {length, 1};
  size_t valid = 2;
  while (valid < std::min(length, text.size()) && (byte(valid) & 0xc0) == 0x80) ++valid;
  return {length, valid};
}

}  // namespace

void append_utf8(std::string& text, uint32_t code) {
  constexpr std::array<uint32_t, 4> kLeadBits{0, 0xc0, 0xe0, 0xf0};
  const int more = (code >= 0x80 ? 1 : 0) + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>(kLeadBits[more] | code >> (6 * more));
  for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
}

size_t valid_utf8_length(std::string_view text) {
  constexpr uint64_t kHighBits = 0x8080808080808080;
  size_t at = 0;
  while (at < text.size()) {
    if (at + 8 <= text.size() && (load<uint64_t>(text.data() + at) & kHighBits) == 0) {
      at += 8;
    } else if (static_cast<unsigned char>(text[at]) < 0x80) {
      ++at;
    } else if (const auto [length, valid] = first_character(text.substr(at)); valid == length) {
      at += length;
    } else {
      break;
    }
  }
  return at;
}

std::string Utf8Stream::add(std::string_view bytes) {
  held_ += bytes;
  std::string whole;
  while (!held_.empty()) {
    if (const size_t valid = valid_utf8_length(held_); valid > 0) {
      whole.append(held_, 0, valid);
      held_.erase(0, valid);
      continue;
    }
    const size_t begun = first_character(held_).valid;
    if (begun == held_.size()) break;
    whole += kReplacement;
    held_.erase(0, std::max<size_t>(1, begun));
  }
  return whole;
}

std::string_view Utf8Stream::finish() {
  return std::exchange(held_, {}).empty() ? std::string_view() : kReplacement;
}

}  // namespace rwkvtrain
