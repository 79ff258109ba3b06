#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

namespace rwkvtrain {

// SplitMix64. The standard library's distributions differ between versions, and a seed must give
// the same weights and data order everywhere.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  // An independent stream, which does not depend on the order in which streams are made.
  Random fork(uint64_t index) const { return Random(scramble(scramble(state_) + index)); }

  Random fork(std::string_view name) const {
    Random stream = *this;
    for (const char letter : name) stream = stream.fork(static_cast<unsigned char>(letter));
    return stream;
  }

  uint64_t next() { return scramble(state_ += 0x9e3779b97f4a7c15); }

  int64_t below(int64_t limit) { return static_cast<int64_t>(next() % limit); }

  double uniform(double low = 0, double high = 1) {
    return low + (high - low) * static_cast<double>(next() >> 11) * 0x1p-53;
  }

  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(uniform(0, 2 * M_PI));
  }

 private:
  static uint64_t scramble(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  uint64_t state_;
};

}  // namespace rwkvtrain
