#include "trainer/cli/results.h"

#include <cerrno>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/files.h"

namespace rwkvtrain {
namespace {

std::string dump(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

JsonObject& JsonObject::add(const std::string& key, const std::string& json) {
  fields_ += (fields_.empty() ? "" : ", ") + dump(key) + ": " + json;
  return *this;
}

JsonObject& JsonObject::integer(const std::string& key, std::optional<int64_t> value) {
  return add(key, value ? dump(*value) : "null");
}

JsonObject& JsonObject::number(const std::string& key, double value) {
  return add(key, dump(value));
}

JsonObject& JsonObject::boolean(const std::string& key, bool value) {
  return add(key, dump(value));
}

JsonObject& JsonObject::string(const std::string& key, const std::string& value) {
  return add(key, dump(value));
}

JsonObject& JsonObject::object(const std::string& key, const JsonObject& value) {
  return add(key, value.text());
}

void print_result(const std::string& text) {
  if (std::puts(text.c_str()) < 0 || std::fflush(stdout) != 0) {
    throw WriteError("write", "standard output", errno);
  }
}

}  // namespace rwkvtrain
