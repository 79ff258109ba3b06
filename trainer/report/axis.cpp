#include "trainer/report/axis.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"

namespace rwkvtrain::report {
namespace {

// The least of 1, 2, 5, 10, 20, ... that is no less than the value.
double round_spacing(double value) {
  const double decade = std::pow(10, std::floor(std::log10(value)));
  for (const double factor : {1, 2, 5}) {
    if (factor * decade >= value) return factor * decade;
  }
  return 10 * decade;
}

}  // namespace

std::string compact(double value, int digits) {
  if (value == 0) return "0";
  const auto significant = [&](double part) { return formatted("{:.{}g}", part, digits); };
  // Rounded first, so that 999,999 becomes 1M and not 1000k.
  const std::string rounded = formatted("{:.{}e}", value, digits - 1);
  const int exponent = std::stoi(rounded.substr(rounded.find('e') + 1));
  if (exponent < -2 || exponent >= 15) {
    return formatted("{}e{}", significant(std::stod(rounded.substr(0, rounded.find('e')))),
                     exponent);
  }
  constexpr std::array kSuffixes{"", "k", "M", "B", "T"};
  const int thousands = std::max(0, exponent / 3);
  return significant(std::stod(rounded) / std::pow(1000, thousands)) + kSuffixes[thousands];
}

Axis::Axis(double low, double high, bool logarithmic)
    : low_(low), high_(high), logarithmic_(logarithmic) {
  if (high - low > 1e-6 * std::max(std::abs(low), std::abs(high))) return;
  const double margin = low == 0 ? 1 : std::abs(low) / 10;
  low_ -= low == 0 ? 0 : margin;
  high_ += margin;
}

double Axis::fraction(double value) const {
  if (logarithmic_) return std::log(value / low_) / std::log(high_ / low_);
  return (value - low_) / (high_ - low_);
}

std::vector<double> Axis::ticks(int wanted, double least_spacing) const {
  std::vector<double> ticks;
  const auto add = [&](double value) {
    if (fraction(value) > -1e-9 && fraction(value) < 1 + 1e-9) ticks.push_back(value);
  };
  if (!logarithmic_) {
    const double spacing = round_spacing(std::max(least_spacing, (high_ - low_) / wanted));
    for (int i = 0; i <= wanted + 1; ++i) add((std::floor(low_ / spacing) + i) * spacing);
    return ticks;
  }
  const double decades = std::log10(high_ / low_);
  std::vector<double> factors{1};
  if (decades < 2.5) factors = {1, 2, 5};
  if (decades < 1.2) factors = {1, 1.5, 2, 3, 4, 5, 7};
  const auto stride = static_cast<int>(std::ceil(decades / wanted));
  for (auto power = static_cast<int>(std::floor(std::log10(low_))); power <= std::log10(high_);
       power += stride) {
    for (const double factor : factors) add(factor * std::pow(10, power));
  }
  return ticks;
}

}  // namespace rwkvtrain::report
