#include "model/tensor/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace rwkvtrain {
namespace {

struct Bf16 {
  uint16_t bits = 0;

  Bf16() = default;
  explicit Bf16(double value) {
    const auto wide = std::bit_cast<uint32_t>(static_cast<float>(value));
    const uint32_t rounded = wide + 0x7fff + ((wide >> 16) & 1);
    bits = static_cast<uint16_t>(std::isnan(value) ? 0x7fc0 : rounded >> 16);
  }
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct F16 {
  uint16_t bits = 0;

  F16() = default;
  explicit F16(double value) : bits(std::signbit(value) ? 0x8000 : 0) {
    const double size = std::min(std::abs(value), 65536.0);  // which comes out as infinity
    // In units of the last place, which subnormals share with the lowest normal exponent.
    const int exponent = std::max(std::ilogb(std::fmax(size, 1e-30)), -14);
    const double units = std::nearbyint(std::ldexp(size, 10 - exponent));
    bits |= static_cast<uint16_t>(std::isnan(value) ? 0x7e00 : (exponent + 14) * 1024 + units);
  }
  explicit operator double() const {
    using Limits = std::numeric_limits<double>;
    const int exponent = (bits >> 10) & 31;
    const int fraction = bits & 1023;
    const double sign = (bits >> 15) != 0 ? -1 : 1;
    if (exponent == 31) return fraction == 0 ? sign * Limits::infinity() : Limits::quiet_NaN();
    if (exponent == 0) return sign * std::ldexp(fraction, -24);
    return sign * std::ldexp(fraction + 1024, exponent - 25);
  }
};

template <class From, class To>
void convert_each(const void* source, void* target, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, static_cast<const char*>(source) + i * sizeof(From), sizeof(From));
    const auto result = static_cast<To>(static_cast<double>(value));
    std::memcpy(static_cast<char*>(target) + i * sizeof(To), &result, sizeof(To));
  }
}

template <class From>
void convert_from(const void* source, void* target, DType to, int64_t count) {
  switch (to) {
    case DType::F64:
      return convert_each<From, double>(source, target, count);
    case DType::F32:
      return convert_each<From, float>(source, target, count);
    case DType::BF16:
      return convert_each<From, Bf16>(source, target, count);
    case DType::I32:
      return convert_each<From, int32_t>(source, target, count);
    case DType::U8:
      return convert_each<From, uint8_t>(source, target, count);
    case DType::F16:
      return convert_each<From, F16>(source, target, count);
  }
}

}  // namespace

const char* name_of(DType dtype) {
  switch (dtype) {
    case DType::F64:
      return "fp64";
    case DType::F32:
      return "fp32";
    case DType::BF16:
      return "bf16";
    case DType::F16:
      return "fp16";
    case DType::I32:
      return "int32";
    case DType::U8:
      break;
  }
  return "uint8";
}

void convert(const void* source, DType from, void* target, DType to, int64_t count) {
  if (count == 0) return;
  if (from == to) {
    std::memcpy(target, source, count * size_of(to));
    return;
  }
  switch (from) {
    case DType::F64:
      return convert_from<double>(source, target, to, count);
    case DType::F32:
      return convert_from<float>(source, target, to, count);
    case DType::BF16:
      return convert_from<Bf16>(source, target, to, count);
    case DType::F16:
      return convert_from<F16>(source, target, to, count);
    case DType::I32:
      return convert_from<int32_t>(source, target, to, count);
    case DType::U8:
      return convert_from<uint8_t>(source, target, to, count);
  }
}

}  // namespace rwkvtrain
