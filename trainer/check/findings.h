#pragma once

#include <iosfwd>
#include <span>
#include <string>
#include <vector>

#include "model/ops/backend.h"

namespace rwkvtrain::check {

// Relative L2 errors that a correct backend stays within.
struct Limits {
  double loss;
  double logits;
  double state;
  double gradient;
  double median_gradient;
  double operation;  // one operation's outputs, from identical inputs
};

constexpr double kFp32Limit = 1e-4;
Limits limits_for(const DeviceInfo& device, int64_t layers);

// |actual - expected| / |expected| in the L2 norm, over values that may come in pieces.
class RelativeError {
 public:
  void add(std::span<const double> actual, std::span<const double> expected);

  // NaN when a value is not finite. Where all zeros are expected, only zeros will do: the error is
  // then 0 or infinite.
  double value() const;
  bool expects_zeros() const { return expected_ == 0; }

 private:
  double difference_ = 0;  // sums of squares
  double expected_ = 0;
};

RelativeError compare(std::span<const double> actual, std::span<const double> expected);
RelativeError compare(Backend& tested, const Tensor& actual, Backend& reference,
                      const Tensor& expected);

// One comparison, and a row of the table that `check` prints.
struct Finding {
  std::string name;
  double error = 0;
  double limit = 0;  // 0 asks for an exact match
  bool expects_zeros = false;

  bool passed() const { return error <= limit; }  // false for NaN
};

Finding judge(std::string name, const RelativeError& error, double limit);

// The one with the largest error, a NaN before all others.
Finding worst_of(const std::vector<Finding>& findings);
// The median error. Tensors that are all zero are left out, since they would lower it.
Finding median_of(const std::vector<Finding>& findings, std::string name, double limit);

struct Section {
  std::string title;
  std::vector<Finding> findings;

  bool passed() const;
};

struct Result {
  std::vector<Section> sections;
  std::string diagnosis;  // after a failure: the first operation that disagrees

  bool passed() const;
};

void print(std::ostream& out, const Result& result);

}  // namespace rwkvtrain::check
