#include "model/decoder.h"

#include <gtest/gtest.h>

#include "model/cpu/backend.h"
#include "model/parameters/initialize.h"
#include "tests/support/specs.h"
#include "tests/trainer/needs_gpu.h"

namespace rwkvtrain::test {
namespace {

class Decoding : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "Cpu") return;
    SKIP_WITHOUT_GPU(bf16() ? "bf16" : "fp32");
    backend_ = cuda::make_backend(*cuda::find_card().card, bf16() ? DType::BF16 : DType::F32,
                                  cuda::kNewestKernels);
  }

  static bool bf16() { return GetParam() == "GpuBf16"; }

  // Feeds each plan's pieces to one decoder, with a reset in between. Returns its room at the end.
  int64_t expect_forward_logits(const ModelSpec& spec, int64_t time,
                                const std::vector<std::vector<int64_t>>& plans) const {
    const LanguageModel model(spec);
    Weights weights(*backend_, model.parameters(), Purpose::Evaluation);
    randomize(weights, 4);
    Example example = Example::random(model, 1, time, 6);
    example.state_in.clear();
    const Values whole =
        run_model(model, weights, example, {.purpose = Purpose::Evaluation}).logits;
    const std::vector<int32_t> tokens(example.tokens.begin(), example.tokens.end());

    Decoder decoder(model, weights);
    for (const std::vector<int64_t>& lengths : plans) {
      decoder.reset();
      int64_t fed = 0;
      for (const int64_t length : lengths) {
        const auto logits = decoder.feed(std::span(tokens).subspan(fed, length));
        fed += length;
        const auto end = whole.begin() + fed * spec.vocab_size;
        // In bf16, each side may be 1.2% from the truth.
        EXPECT_LE(relative_error({logits.begin(), logits.end()}, {end - spec.vocab_size, end}),
                  bf16() ? 0.024 : 1e-4)
            << "after " << fed << " tokens";
      }
    }
    return decoder.room();
  }

  // A GPU has kernels of its own for heads of 64; the CPU is spared them.
  static int64_t head_size() { return GetParam() == "Cpu" ? 8 : 64; }

  std::unique_ptr<Backend> backend_ = cpu::make_backend(DType::F32);
};

TEST_P(Decoding, GivesTheLogitsOfTheTrainingForward) {
  expect_forward_logits(awkward_spec(2, 2, 64), Decoder::kPrefillChunk + 30,
                        {{Decoder::kPrefillChunk + 1, 1, 1, 1, 20, 1}, {7, 1, 1, 1, 1, 70, 1}});
}

TEST_P(Decoding, GivesThemWithTheDeltaMixers) {
  expect_forward_logits(hybrid_spec(32), 90, {{70, 1, 1, 1, 1, 15, 1}, {1, 1, 1, 2, 1}});
}

// The cache grows at 1024 and at 2048 tokens, which is also where a GPU splits it.
TEST_P(Decoding, GivesThemWithAttentionAsItsCacheGrows) {
  expect_forward_logits(attention_hybrid(2, 2, head_size()), 2051,
                        {{1, 1, 1020, 1, 1, 1, 1, 1020, 1, 1, 1, 1, 1}, {1, 1, 70, 1}});
}

TEST_P(Decoding, GivesThemUpToGpt2sLastPosition) {
  EXPECT_EQ(
      expect_forward_logits(awkward_gpt2(2, 2, head_size(), 75), 75, {{7, 1, 1}, {1, 1, 71, 1, 1}}),
      0);
}

INSTANTIATE_TEST_SUITE_P(Devices, Decoding, testing::Values("Cpu", "GpuFp32", "GpuBf16"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace rwkvtrain::test
