#pragma once

#include <cstdint>

namespace rwkvtrain {

enum class DType { F64, F32, BF16, F16, I32, U8 };

constexpr int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::F64:
      return 8;
    case DType::F32:
    case DType::I32:
      return 4;
    case DType::BF16:
    case DType::F16:
      return 2;
    case DType::U8:
      break;
  }
  return 1;
}

// The type of sums, states, master weights and gradients, given the type of activations.
constexpr DType wide_type(DType dtype) { return dtype == DType::F64 ? DType::F64 : DType::F32; }

const char* name_of(DType dtype);  // "fp32", "bf16", ...

// Converts host values, rounding to nearest even. Neither pointer need be aligned.
void convert(const void* source, DType from, void* target, DType to, int64_t count);

}  // namespace rwkvtrain
