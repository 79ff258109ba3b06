#pragma once

#include <cstdint>
#include <functional>
#include <utility>

namespace rwkvtrain {

// How a parameter's values are chosen when training starts from nothing.
struct Initializer {
  enum class Kind { ByIndex, Uniform, Normal, Orthogonal, Drawn };

  Kind kind = Kind::ByIndex;
  double scale = 0;                        // Uniform's bound, Normal's deviation, Orthogonal's gain
  std::function<double(int64_t)> value;    // for ByIndex
  std::function<double(double)> quantile;  // for Drawn

  static Initializer by_index(std::function<double(int64_t)> value) {
    return {Kind::ByIndex, 0, std::move(value)};
  }
  static Initializer constant(double value) {
    return by_index([value](int64_t) { return value; });
  }
  static Initializer uniform(double bound) { return {Kind::Uniform, bound, {}}; }
  static Initializer normal(double deviation) { return {Kind::Normal, deviation, {}}; }
  static Initializer orthogonal(double gain) { return {Kind::Orthogonal, gain, {}}; }
  // Each value is quantile(u), for a random u that is uniform in (0, 1].
  static Initializer drawn(std::function<double(double)> quantile) {
    return {Kind::Drawn, 0, {}, std::move(quantile)};
  }
};

}  // namespace rwkvtrain
