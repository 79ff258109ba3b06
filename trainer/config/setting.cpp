#include "trainer/config/setting.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <string_view>

#include "base/files.h"

namespace rwkvtrain {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_any_of(const std::string& word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

// 1,000,000 for a comma.
bool is_grouped_by(char separator, std::string_view text) {
  if (text.size() < 5 || text.size() % 4 == 0 || text.front() == '0') return false;
  for (size_t at = 0; at < text.size(); ++at) {
    if ((text.size() - at) % 4 == 0 ? text[at] != separator : !is_digit(text[at])) return false;
  }
  return true;
}

std::string without_decoration(std::string text) {
  std::erase(text, '_');
  if (text.starts_with('+')) text.erase(0, 1);
  return text;
}

// A long double holds every int64_t exactly.
std::optional<long double> parse_decimal(const std::string& text) {
  long double value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end || !std::isfinite(value)) return {};
  return value;
}

void refuse_decimal_comma(const Setting& setting) {
  std::string text = setting.text();
  const size_t comma = text.find(',');
  if (comma == std::string::npos || !is_digit(text[comma + 1])) return;
  text[comma] = '.';
  setting.refuse(
      formatted(", which has a decimal comma; use a point and no separators{}",
                text.find(',') == std::string::npos ? ", as in " + printable(text) : ""));
}

// The exponent that k, M, B (or G) and T stand for.
const char* exponent_of_suffix(char suffix) {
  constexpr std::string_view kSuffixes = "kmbgt";
  constexpr const char* kExponents[] = {"e3", "e6", "e9", "e9", "e12"};
  const size_t found = kSuffixes.find(suffix);
  return found == std::string_view::npos ? nullptr : kExponents[found];
}

}  // namespace

bool sets(const std::vector<Setting>& settings, const std::string& key) {
  return std::any_of(settings.begin(), settings.end(),
                     [&](const Setting& setting) { return setting.key == key; });
}

std::string lower_case(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return text;
}

std::string Setting::introduction() const {
  const std::string value = is_list         ? "a list"
                            : items.empty() ? "empty"
                                            : "'" + printable(items.front()) + "'";
  return formatted("{}: {} is {}", origin, key, value);
}

bool Setting::is_null() const {
  return items.empty() || (!is_list && is_any_of(word(), {"", "null", "none", "off", "never"}));
}

bool Setting::is_auto() const { return !is_list && (items.empty() || word() == "auto"); }

const std::string& Setting::text() const {
  if (is_list) refuse("; give it one value");
  if (items.empty()) refuse("; give it a value, or remove the key to get its default");
  return items.front();
}

std::string Setting::word() const {
  std::string word = lower_case(text());
  word.erase(word.find_last_not_of(" \t\n") + 1);
  return word.erase(0, word.find_first_not_of(" \t\n"));
}

bool Setting::boolean() const {
  if (is_any_of(word(), {"true", "yes", "y", "on", "1"})) return true;
  if (is_any_of(word(), {"false", "no", "n", "off", "0"})) return false;
  refuse("; write true or false");
}

double Setting::number() const {
  const std::string plain = without_decoration(word());
  double value = 0;
  const char* end = plain.data() + plain.size();
  const auto [stop, error] = std::from_chars(plain.data(), end, value);
  if (error == std::errc() && stop == end && std::isfinite(value)) return value;
  refuse_decimal_comma(*this);
  refuse(", which is not a number; write one such as 0.001 or 1e-3");
}

int64_t Setting::integer(int64_t lowest, int64_t highest, bool suffixes) const {
  std::string plain = without_decoration(word());
  if (is_grouped_by(',', plain)) std::erase(plain, ',');
  if (is_grouped_by('.', plain)) {
    refuse(", where the point may mark thousands or decimals; write the number without one");
  }
  if (const char* exponent = plain.empty() ? nullptr : exponent_of_suffix(plain.back());
      exponent != nullptr && suffixes) {
    plain.erase(plain.find_last_not_of(' ', plain.size() - 2) + 1);
    plain += exponent;
  }
  const std::optional<long double> value = parse_decimal(plain);
  if (!value) refuse_decimal_comma(*this);
  if (!value || *value != std::floor(*value)) {
    refuse(formatted(", which is not a whole number; write one such as {}",
                     suffixes ? "1000, 1_000_000, 1e9 or 1.5B" : "16 or 4096"));
  }
  if (*value < static_cast<long double>(lowest) || *value > static_cast<long double>(highest)) {
    refuse(formatted("; choose a value from {} to {}", lowest, with_commas(highest)));
  }
  return static_cast<int64_t>(*value);
}

}  // namespace rwkvtrain
