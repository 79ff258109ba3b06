// Products large enough for the rules of cuda/runtime/blas_tuning.cpp. Those choose among the
// library's kernels, so this stays out of the emulator and of the sanitizers' filter.

#include <vector>

#include "tests/cuda/operands.h"

namespace rwkvtrain::test {
namespace {

// Multiples of no tile.
constexpr int64_t kRows = 4112;
constexpr int64_t kColumns = 4144;

struct Case {
  bool fp8;
  DType out;
  int64_t depth;
  bool flipped;
  bool adds;
};

// The largest is kLargestFp8 times a power of two, so all are exact in fp8 too.
std::vector<float> exact_values(int64_t count, Random& random) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random.below(29) - 14) / 16;
  return values;
}

double error_of_some_rows(Backend& backend, const Case& c) {
  Random random(1);
  const std::vector<float> a = exact_values(kRows * c.depth, random);
  const std::vector<float> b = exact_values(c.depth * kColumns, random);
  const std::vector<float> addend = exact_values(c.adds ? kRows * kColumns : 0, random);
  const Buffer left = backend.allocate(DType::BF16, kRows, c.depth);
  const Buffer right =
      backend.allocate(DType::BF16, c.flipped ? kColumns : c.depth, c.flipped ? c.depth : kColumns);
  const Buffer out = backend.allocate_zeros(c.out, kRows, kColumns);
  write_tensor(backend, left, a.data(), DType::F32);
  write_tensor(backend, right, b.data(), DType::F32);
  if (c.adds) write_tensor(backend, out, addend.data(), DType::F32);
  Product product{out, left, {right, c.flipped}, c.adds ? Tensor(out) : Tensor()};
  product.allows_fp8 = c.fp8;
  backend.run(Matmul{{product}});

  Values actual;
  Values expected;
  for (const int64_t row : {int64_t{0}, int64_t{1777}, kRows - 1}) {
    const Values computed = read_tensor(backend, out.row_range(row, 1));
    actual.insert(actual.end(), computed.begin(), computed.end());
    for (int64_t column = 0; column < kColumns; ++column) {
      double total = c.adds ? addend[row * kColumns + column] : 0;
      for (int64_t i = 0; i < c.depth; ++i) {
        total += a[row * c.depth + i] * b[c.flipped ? column * c.depth + i : i * kColumns + column];
      }
      expected.push_back(total);
    }
  }
  return relative_error(actual, expected);
}

TEST(LargeProducts, AgreeWithSumsInDouble) {
  if (cuda::build_description() == "emulator") GTEST_SKIP() << "needs cuBLASLt";
  const cuda::CardSearch search = cuda::find_card();
  if (!search.card) SKIP_FOR_LACK_OF(Gpu, search.problem);
  if (!search.card->has_fp8()) SKIP_FOR_LACK_OF(Gpu, "no rule applies to " + search.card->name);
  const auto backend =
      cuda::make_backend(*search.card, DType::BF16, cuda::KernelFamily::Sm80, true);
  for (const Case& c : {Case{false, DType::BF16, 96, false, false},
                        {false, DType::BF16, 784, true, true},
                        {true, DType::BF16, 784, true, true},
                        {true, DType::F32, 2064, false, false},
                        {true, DType::F32, 2064, false, true}}) {
    EXPECT_LT(error_of_some_rows(*backend, c), kOneRounding.bf16)
        << (c.fp8 ? "fp8" : "bf16") << " to " << name_of(c.out) << " over " << c.depth;
  }
}

}  // namespace
}  // namespace rwkvtrain::test
