#include "model/tensor/dtype.h"

#include <Eigen/Core>
#include <cstring>

namespace rwkvtrain {
namespace {

template <class From, class To>
void convert_each(const void* source, void* target, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(static_cast<void*>(&value), static_cast<const char*>(source) + i * sizeof(From),
                sizeof(From));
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
      return convert_each<From, Eigen::bfloat16>(source, target, count);
    case DType::I32:
      return convert_each<From, int32_t>(source, target, count);
    case DType::U8:
      return convert_each<From, uint8_t>(source, target, count);
    case DType::F16:
      return convert_each<From, Eigen::half>(source, target, count);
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
      return convert_from<Eigen::bfloat16>(source, target, to, count);
    case DType::F16:
      return convert_from<Eigen::half>(source, target, to, count);
    case DType::I32:
      return convert_from<int32_t>(source, target, to, count);
    case DType::U8:
      return convert_from<uint8_t>(source, target, to, count);
  }
}

}  // namespace rwkvtrain
