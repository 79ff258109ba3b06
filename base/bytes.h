#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace rwkvtrain {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "every file format here is little-endian");

// Element `index` of an array in a file, which need not be aligned.
template <class T>
T load(const char* array, int64_t index = 0) {
  T value;
  std::memcpy(&value, array + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void append(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

template <class T>
std::string_view bytes_of(const T* values, size_t count) {
  return {reinterpret_cast<const char*>(values), count * sizeof(T)};
}

}  // namespace rwkvtrain
