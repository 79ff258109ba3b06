#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace rwkvtrain {

// Builds one line of JSON, so that its users need not compile a JSON library's header. Numbers
// carry enough digits to round-trip, and those that are not finite become null.
class JsonObject {
 public:
  JsonObject& integer(const std::string& key, std::optional<int64_t> value);
  JsonObject& number(const std::string& key, double value);
  JsonObject& boolean(const std::string& key, bool value);
  JsonObject& string(const std::string& key, const std::string& value);
  JsonObject& object(const std::string& key, const JsonObject& value);

  std::string text() const { return "{" + fields_ + "}"; }

 private:
  JsonObject& add(const std::string& key, const std::string& json);

  std::string fields_;
};

// Writes a command's result and a newline to standard output. Throws RunError if that fails.
void print_result(const std::string& text);

}  // namespace rwkvtrain
