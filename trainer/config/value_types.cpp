#include "trainer/config/value_types.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/files.h"
#include "trainer/config/yaml_reader.h"

namespace rwkvtrain::value_types {
namespace {

std::string join(const std::vector<std::string>& words, const char* before_last) {
  std::string text;
  for (size_t i = 0; i < words.size(); ++i) {
    text += (i == 0 ? "" : i + 1 == words.size() ? before_last : ", ") + words[i];
  }
  return text;
}

std::string checked_path(const Setting& setting, const std::string& path) {
  if (path.empty()) setting.refuse(", with an empty path; write a path");
  if (path.starts_with("\u201c") || path.starts_with("\u2018") || path.starts_with("\u201e")) {
    setting.refuse(", in typographic quotes; use straight ones, or none");
  }
  if (std::any_of(path.begin(), path.end(), [](unsigned char byte) { return byte < ' '; })) {
    setting.refuse(
        ", with a control character; inside double quotes a backslash starts an escape, so write "
        "the path with / between its folders");
  }
  return expand_home(path).string();
}

}  // namespace

double Number::read(const Setting& setting) const {
  const double value = setting.number();
  if (range == Range::Positive && value <= 0) setting.refuse("; choose a value above 0");
  if (range == Range::NotNegative && value < 0) setting.refuse("; choose 0 or more");
  if (range == Range::Fraction && (value < 0 || value >= 1)) {
    setting.refuse("; choose a value from 0 to below 1");
  }
  if (range == Range::AboveOne && value <= 1) setting.refuse("; choose a value above 1");
  return value;
}

std::string Number::print(double value) {
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  // Readers of YAML 1.1, such as PyYAML, take 6e-04 for a string and 6.0e-04 for a number.
  const size_t exponent = text.find('e');
  if (exponent != std::string::npos && text.find('.') == std::string::npos) {
    text.insert(exponent, ".0");
  }
  return text;
}

std::string Choice::read(const Setting& setting) const {
  std::string word = setting.word();
  if (std::find(offered.begin(), offered.end(), word) != offered.end()) return word;
  setting.refuse(formatted("; choose {}", join(offered, " or ")));
}

std::string Tokenizer::read(const Setting& setting) {
  if (setting.is_null()) return "";
  return setting.word() == "bytes" ? "bytes" : checked_path(setting, setting.text());
}

std::string Tokenizer::print(const std::string& value) {
  return value == "bytes" ? value : Path::print(value);
}

std::string Text::read(const Setting& setting) {
  return setting.items.empty() ? "" : setting.text();
}

std::string Text::print(const std::string& value) { return quote_for_yaml(value); }

std::string Path::read(const Setting& setting) const {
  if (!required && setting.is_null()) return "";
  return checked_path(setting, setting.text());
}

std::string Path::print(const std::string& value) {
  return value.empty() ? "null" : quote_for_yaml(value);
}

std::vector<std::string> Paths::read(const Setting& setting) {
  std::vector<std::string> paths;
  if (setting.is_null()) return paths;
  for (const std::string& item : setting.items) paths.push_back(checked_path(setting, item));
  return paths;
}

std::string Paths::print(const std::vector<std::string>& values) {
  std::vector<std::string> quoted(values.size());
  std::transform(values.begin(), values.end(), quoted.begin(), quote_for_yaml);
  return quoted.size() == 1 ? quoted.front() : Words::print(quoted);
}

std::vector<std::string> Words::read(const Setting& setting) {
  if (setting.is_list && setting.items.empty()) {
    setting.refuse(" with nothing in it; name at least one, or remove the key");
  }
  std::vector<std::string> words(setting.items.size());
  std::transform(setting.items.begin(), setting.items.end(), words.begin(), lower_case);
  return words;
}

std::string Words::print(const std::vector<std::string>& values) {
  return values.empty() ? "null" : "[" + join(values, ", ") + "]";
}

std::vector<double> Proportions::read(const Setting& setting) {
  constexpr double kHighest = 1e15;  // token counts will do, and a sum stays finite
  std::vector<double> values;
  if (setting.is_null()) return values;
  if (!setting.is_list) setting.refuse("; write a list in brackets, such as [3, 1]");
  for (std::string item : setting.items) {
    if (item.ends_with('%')) item.pop_back();
    const Setting one{.key = setting.key, .items = {item}, .origin = setting.origin};
    values.push_back(one.number());
    if (values.back() <= 0 || values.back() > kHighest) {
      one.refuse("; choose values above 0 and up to 1e15, with a point for decimals");
    }
  }
  return values;
}

std::string Proportions::print(const std::vector<double>& values) {
  std::vector<std::string> numbers(values.size());
  std::transform(values.begin(), values.end(), numbers.begin(), Number::print);
  return Words::print(numbers);
}

}  // namespace rwkvtrain::value_types
