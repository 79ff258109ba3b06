#include <algorithm>
#include <cmath>

#include "model/cpu/backend.h"
#include "model/parameters/initialize.h"
#include "tests/cuda/operands.h"

namespace rwkvtrain::test {
namespace {

class Fp8 : public OperationTest {
 protected:
  void SetUp() override {
    const cuda::CardSearch search = cuda::find_card();
    if (!search.card) SKIP_FOR_LACK_OF(Gpu, search.problem);
    if (!search.card->has_fp8()) SKIP_FOR_LACK_OF(Gpu, search.card->name + " has no fp8");
    backend_ = cuda::make_backend(*search.card, DType::BF16, GetParam().family, true);
    oracle_ = cpu::make_backend(DType::F64);
  }

  static Product in_fp8(Product product) {
    product.allows_fp8 = true;
    return product;
  }
};

// Four significant bits, from E4M3's subnormal numbers up to its largest, times a power of two.
Tensor exact_in_fp8(Operands& make, int64_t rows, int64_t cols, int exponent) {
  return make.of(make.backend().dtype(), rows, cols, [&](int64_t i) {
    const auto digits = static_cast<double>(make.random().below(29) - 14);
    const auto shift = static_cast<int>(make.random().below(15) - 9);
    return std::ldexp(i == rows * cols - 1 ? kLargestFp8 : std::ldexp(digits, shift), exponent);
  });
}

TEST_P(Fp8, LosesNothingOfValuesThatItCanHold) {
  for (const int64_t tokens : {1, 77, 272}) {
    expect_agreement(kOneRounding, [&](Operands& make) -> std::vector<Op> {
      const Tensor x = exact_in_fp8(make, tokens, 144, -8);
      const Tensor weight = exact_in_fp8(make, 48, 144, -12);
      const Tensor d_out = exact_in_fp8(make, tokens, 48, -30);
      const Tensor gradient = make.wide(48, 144, -1e-7, 1e-7);
      return {Matmul{{in_fp8({make.output(tokens, 48), x, transposed(weight),
                              make.activation(tokens, 48, -0.1, 0.1)})}},
              Matmul{{in_fp8({gradient, transposed(d_out), x, gradient}),
                      in_fp8({make.output(tokens, 144), d_out, weight})}}};
    });
  }
}

TEST_P(Fp8, TakesAllZerosAndLeavesOddSizesInBf16) {
  expect_agreement(kOneRounding, [&](Operands& make) -> std::vector<Op> {
    return {
        Matmul{{in_fp8({make.output(5, 16), make.activation(5, 32), make.activation(32, 16, 0, 0)}),
                in_fp8({make.output(5, 16), make.activation(5, 27), make.activation(27, 16)})}}};
  });
}

TEST_P(Fp8, RoundsToFourBitsWithTheProducersScale) {
  Operands make(*backend_);
  Factor x(make.activation(300, 64, -1, 3));
  x.fp8_scale = make.wide_output(1, 1);
  backend_->run(ActivationForward{Activation::SquaredRelu, x.stored, x.fp8_scale});
  const Values exact = read_tensor(*backend_, x.stored);
  const double scale = read_tensor(*backend_, x.fp8_scale).front();
  EXPECT_NEAR(scale * kLargestFp8, *std::max_element(exact.begin(), exact.end()), 1e-5);

  const Tensor identity = make.of(DType::BF16, 64, 64, [](int64_t i) { return i % 65 == 0; });
  const Tensor out = make.wide_output(300, 64);
  backend_->run(Matmul{{in_fp8({out, x, identity})}});
  const Values rounded = read_tensor(*backend_, out);
  EXPECT_GT(relative_error(rounded, exact), 0.02);
  for (size_t i = 0; i < exact.size(); ++i) {
    ASSERT_NEAR(rounded[i], exact[i], std::max(exact[i] / 16, scale / 1024) * 1.001) << i;
  }
}

TEST_P(Fp8, MeasuresMoreTensorsThanOneLaunchTakes) {
  expect_agreement({1e-6, 1e-6}, [](Operands& make) -> std::vector<Op> {
    MeasureFp8 op{{Tensor(), make.activation(3, 8, 0, 0)}};
    for (int64_t i = 1; i < 15; ++i)
      op.values.push_back(make.activation(13 * i, 136, -static_cast<double>(i), 4));
    op.scales =
        make.of(DType::F32, std::ssize(op.values), kFp8ScaleStride, [](int64_t) { return 99; });
    return {op};
  });
}

TEST_P(Fp8, TheNormFindsTheScaleOfEachOutput) {
  Operands make(*backend_);
  constexpr int64_t kRows = 70;
  for (const int64_t width : {72, 520, 2056}) {
    NormForward op{.norm = {.sequences = make.sequences(2, kRows / 2),
                            .x = make.activation(kRows, width),
                            .weight = make.vector(width, 0.5, 4),
                            .bias = make.vector(width, -0.5, 0.5),
                            .statistics = make.wide_output(kRows, 2)},
                   .fp8_scales = make.wide_output(kMaxMixes, kFp8ScaleStride)};
    for (int i = 0; i < kMaxMixes; ++i) {
      op.norm.mixes.push_back(make.vector(width, 0, i + 1));
      op.outs.push_back(make.output(kRows, width));
    }
    backend_->run(op);
    for (int i = 0; i < kMaxMixes; ++i) {
      const Values out = read_tensor(*backend_, op.outs[i]);
      const auto [lowest, highest] = std::minmax_element(out.begin(), out.end());
      const double scale = read_tensor(*backend_, op.factor(i).fp8_scale).front();
      // It is found before the rounding to bf16.
      EXPECT_NEAR(scale * kLargestFp8 / std::max(-*lowest, *highest), 1, 0x1p-8)
          << width << " " << i;
    }
  }
}

void expect_near_double(Backend& subject, Backend& oracle, const ModelSpec& spec) {
  const LanguageModel model(spec);
  const Example example = Example::random(model, 2, 41, 1);
  const auto run = [&](Backend& backend, bool recompute) {
    Weights weights(backend, model.parameters(), Purpose::Training);
    randomize(weights, 9);
    return run_model(model, weights, example, {.recompute = recompute});
  };
  const PassOutcome actual = run(subject, false);
  const PassOutcome expected = run(oracle, false);
  EXPECT_TRUE(run(subject, true).gradients == actual.gradients);
  EXPECT_GT(relative_error(actual.logits, expected.logits), 0.02);  // or fp8 was not used
  EXPECT_LT(relative_error(actual.logits, expected.logits), 0.12);
  Values errors;
  for (const auto& [name, values] : expected.gradients) {
    EXPECT_LT(errors.emplace_back(relative_error(actual.gradients.at(name), values)), 0.35) << name;
  }
  std::sort(errors.begin(), errors.end());
  EXPECT_LT(errors[errors.size() / 2], 0.2);
}

TEST_P(Fp8, KeepsAWholeModelNearDoubleAndRecomputesTheSameBits) {
  expect_near_double(*backend_, *oracle_, {3, 128, 64, 83, 368, {12, 17, 8, 27}});
}

TEST_P(Fp8, DoesSoWithTheOtherMixers) {
  ModelSpec spec{3, 128, 32, 83, 368};
  spec.mixers = {"gated_deltanet", "gdn2", "attention"};
  expect_near_double(*backend_, *oracle_, resolve_mixers(spec));
}

// The kernels that run.kernels=auto chooses on this card.
Subject newest_kernels() {
  const bool emulated = cuda::build_description() == "emulator";
  return {emulated ? "EmulatedFp8" : "GpuFp8", true, DType::BF16, cuda::kNewestKernels};
}

INSTANTIATE_TEST_SUITE_P(Backends, Fp8, testing::Values(newest_kernels()),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace rwkvtrain::test
