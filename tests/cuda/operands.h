#pragma once

#include <functional>
#include <vector>

#include "base/random.h"
#include "tests/cuda/backends.h"
#include "tests/support/model_run.h"

namespace rwkvtrain::test {

// Makes an operation's tensors. The same calls give the same values on every backend, since they
// are all exact in bf16.
class Operands {
 public:
  explicit Operands(Backend& backend) : backend_(backend) {}

  Tensor of(DType dtype, int64_t rows, int64_t cols, const std::function<double(int64_t)>& value);

  Tensor activation(int64_t rows, int64_t cols, double low = -1, double high = 1);
  Tensor wide(int64_t rows, int64_t cols, double low = -1, double high = 1);
  // With a small gradient already there, which the operation must add to.
  Trainable vector(int64_t size, double low, double high);
  // Full of NaNs, so that a value which is never written fails.
  Tensor output(int64_t rows, int64_t cols);
  Tensor wide_output(int64_t rows, int64_t cols);
  Tensor bytes(int64_t count);

  // With a reset at about one row in `reset_every`, unless that is 0.
  Sequences sequences(int64_t count, int64_t time, int64_t reset_every = 0);

  Backend& backend() { return backend_; }
  Random& random() { return random_; }

 private:
  Tensor uniform(DType dtype, int64_t rows, int64_t cols, double low, double high);

  Backend& backend_;
  Random random_{11};
  std::vector<Buffer> buffers_;
};

struct Limits {
  double fp32;
  double bf16;
};

// One rounding of the result, with room for the sums before it.
constexpr Limits kOneRounding{2e-6, 4e-3};

class OperationTest : public BackendTest {
 protected:
  // Runs the operations on the subject and the oracle, and compares every output of each.
  void expect_agreement(Limits limits, const std::function<std::vector<Op>(Operands&)>& build);
};

}  // namespace rwkvtrain::test
