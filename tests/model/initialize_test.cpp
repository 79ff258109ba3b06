#include "model/parameters/initialize.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "model/cpu/backend.h"
#include "model/cpu/orthogonal.h"
#include "tests/support/model_run.h"

namespace rwkvtrain::test {
namespace {

NamedValues initial_weights(const ModelSpec& spec, uint64_t seed) {
  const LanguageModel model(spec);
  const auto backend = cpu::make_backend(DType::F32);
  Weights weights(*backend, model.parameters(), Purpose::Evaluation);
  initialize(weights, seed);
  NamedValues values;
  for (const Parameter& parameter : model.parameters()) {
    values[parameter.name] = read_tensor(*backend, weights.master(parameter));
  }
  return values;
}

// The largest departure of the shorter side's inner products from gain^2 times the identity.
template <class T>
double orthogonality_error(const std::vector<T>& matrix, int64_t rows, double gain) {
  const int64_t cols = std::ssize(matrix) / rows;
  const T* data = matrix.data();
  const int64_t between = rows < cols ? cols : 1;
  const int64_t along = rows < cols ? 1 : cols;
  double worst = 0;
  for (int64_t i = 0; i < std::min(rows, cols); ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      double product = 0;
      for (int64_t k = 0; k < std::max(rows, cols); ++k) {
        product += data[i * between + k * along] * data[j * between + k * along];
      }
      worst = std::max(worst, std::abs(product / (gain * gain) - (i == j ? 1 : 0)));
    }
  }
  return worst;
}

std::vector<float> orthogonal(int64_t rows, int64_t cols, double gain, uint64_t seed) {
  std::vector<float> matrix(rows * cols);
  cpu::random_orthogonal(matrix.data(), rows, cols, gain, Random(seed));
  return matrix;
}

TEST(RandomOrthogonal, IsOrthogonalInEveryShape) {
  for (const auto& [rows, cols] : {std::pair{1, 1}, {1, 9}, {150, 150}, {301, 70}, {65, 129}}) {
    EXPECT_LT(orthogonality_error(orthogonal(rows, cols, 0.3, 1), rows, 0.3), 1e-5)
        << rows << " x " << cols;
  }
}

TEST(RandomOrthogonal, FavoursNoEntry) {
  constexpr int kDraws = 2000;
  Values mean(16);
  Values square(16);
  for (int seed = 0; seed < kDraws; ++seed) {
    const std::vector<float> matrix = orthogonal(4, 4, 1, seed);
    for (size_t i = 0; i < 16; ++i) {
      mean[i] += matrix[i] / kDraws;
      square[i] += matrix[i] * matrix[i] / kDraws;
    }
  }
  for (size_t i = 0; i < 16; ++i) {
    EXPECT_NEAR(mean[i], 0, 0.05) << i;
    EXPECT_NEAR(square[i], 0.25, 0.025) << i;
  }
}

TEST(RandomOrthogonal, HasGaussianEntries) {
  for (const auto& [rows, cols] : {std::pair{768, 768}, {20001, 32}}) {
    double fourth = 0;
    for (const double entry : orthogonal(rows, cols, std::sqrt(rows), 2)) {
      fourth += entry * entry * entry * entry / (rows * cols);
    }
    EXPECT_NEAR(fourth, 3, 0.05) << rows;
  }
}

TEST(Initialize, FollowsTheOfficialFormulas) {
  const NamedValues weights = initial_weights({4, 32, 16, 128, 64, {8, 8, 8, 8}}, 1);
  // Layer 1 of 4, channel 20 of 32, which is 4 of 16 in its head.
  const double rest = 0.75;
  const double fraction = 20.0 / 32;
  const double ramp = 20.0 / 31 - 0.5;
  const double zig = -std::pow(3.5 / 7.5, 2);
  const std::map<std::string, double> expected{
      {"att.x_r", 1 - std::pow(fraction, 0.2 * rest)},
      {"att.x_g", 1 - std::pow(fraction, 0.2 * rest)},
      {"att.x_w", 1 - std::pow(fraction, 0.9 * rest)},
      {"att.x_a", 1 - std::pow(fraction, 0.9 * rest)},
      {"att.x_k", 1 - std::pow(fraction, 0.7 * rest)},
      {"att.x_v", 1 - std::pow(fraction, 0.7 * rest)},
      {"ffn.x_k", 1 - std::pow(fraction, std::pow(rest, 4))},
      {"att.w0", -5.5 + 6 * std::pow(20.0 / 31, 1 + std::pow(1.0 / 3, 0.3)) + 2.5 * zig},
      {"att.a0", -0.19 + 0.3 * zig + 0.4 * ramp},
      {"att.v0", 0.73 - 0.4 * ramp},
      {"att.k_k", 0.71 - 0.1 * ramp},
      {"att.k_a", 1.02},
      {"att.r_k", -0.04},
      {"att.ln_x.weight", std::pow(0.5, 0.7)},
      {"att.ln_x.bias", 0},
      {"ln1.weight", 1},
      {"att.w1", 0},
      {"att.output.weight", 0},
      {"ffn.value.weight", 0}};
  for (const auto& [name, value] : expected) {
    EXPECT_NEAR(weights.at("blocks.1." + name)[20], value, 1e-6) << name;
  }
  EXPECT_LT(orthogonality_error(weights.at("head.weight"), 128, 1), 1e-5);
  EXPECT_LT(orthogonality_error(weights.at("blocks.1.att.key.weight"), 32, 0.1), 1e-5);
  EXPECT_LT(orthogonality_error(weights.at("blocks.1.att.value.weight"), 32, 1), 1e-5);
  EXPECT_LT(orthogonality_error(weights.at("blocks.1.att.g2"), 8, 0.1), 1e-5);
  EXPECT_LT(orthogonality_error(weights.at("blocks.1.ffn.key.weight"), 64, 1), 1e-5);
  const Values& embedding = weights.at("emb.weight");
  EXPECT_NEAR(*std::max_element(embedding.begin(), embedding.end()), 1e-4, 1e-6);
  EXPECT_NEAR(*std::min_element(embedding.begin(), embedding.end()), -1e-4, 1e-6);
}

TEST(Initialize, DependsOnTheSeedAlone) {
  const ModelSpec spec = awkward_spec(1, 5, 64);
  const int threads = thread_count();
  set_thread_count(1);
  const NamedValues alone = initial_weights(spec, 1);
  set_thread_count(3);
  EXPECT_TRUE(initial_weights(spec, 1) == alone);
  EXPECT_FALSE(initial_weights(spec, 2) == alone);
  set_thread_count(threads);
}

TEST(Spec, DefaultRanksFollowTheOfficialRule) {
  EXPECT_EQ(default_low_rank_sizes(128), (LowRankSizes{32, 32, 32, 64}));
  EXPECT_EQ(default_low_rank_sizes(768), (LowRankSizes{64, 64, 32, 128}));
  EXPECT_EQ(default_low_rank_sizes(1024), (LowRankSizes{64, 64, 64, 160}));  // 2.5 rounds to even
  EXPECT_EQ(default_low_rank_sizes(2048), (LowRankSizes{128, 128, 64, 224}));
}

TEST(Spec, TheSmallestReleaseHasItsPublishedSize) {
  const LanguageModel model({12, 768, 64, 65536, 3072, {64, 64, 32, 128}});
  EXPECT_EQ(model.parameters().parameter_count() / 100'000, 1910);  // 191.0 million
}

TEST(CpuBackend, GivesTheSameBitsWithAnyNumberOfThreads) {
  const LanguageModel model(awkward_spec(2, 3, 32));
  const auto backend = cpu::make_backend(DType::F32);
  Weights weights(*backend, model.parameters(), Purpose::Training);
  randomize(weights, 1);
  const Example example = Example::random(model, 3, 101, 2);
  const int threads = thread_count();
  set_thread_count(1);
  const PassOutcome alone = run_model(model, weights, example);
  set_thread_count(5);
  EXPECT_TRUE(run_model(model, weights, example).gradients == alone.gradients);
  set_thread_count(threads);
}

}  // namespace
}  // namespace rwkvtrain::test
