#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace rwkvtrain {

using JsonFields = nlohmann::ordered_json;

template <class T>
JsonFields value_or_null(const std::optional<T>& value) {
  return value ? JsonFields(*value) : JsonFields();
}

// One line, with a space after each colon and comma. Numbers that are not finite become null.
std::string json_line(const JsonFields& fields);

}  // namespace rwkvtrain
