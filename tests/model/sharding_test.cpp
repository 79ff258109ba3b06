#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>

#include "model/language_model.h"
#include "model/parameters/weights.h"

namespace rwkvtrain {
namespace {

// Holds bf16 weights as a GPU does, and computes nothing.
class Bf16Memory final : public Backend {
 public:
  Bf16Memory() : Backend({.dtype = DType::BF16}) {}

  void upload(const Tensor& target, const void* source) override {
    std::memcpy(target.data, source, target.bytes());
  }
  void download(void* target, const Tensor& source) override {
    std::memcpy(target, source.data, source.bytes());
  }

 private:
  std::shared_ptr<void> allocate_bytes(int64_t bytes) override {
    return {std::calloc(bytes, 1), std::free};
  }
  void execute(const Op& /*op*/, const Tensor& /*workspace*/) override {}
};

TEST(Sharding, InBf16EachMasterMatrixIsOnOneRankAndAllReadEveryWeight) {
  const LanguageModel model({.layers = 3,
                             .width = 24,
                             .head_size = 8,
                             .vocab_size = 37,
                             .ffn_width = 50,
                             .low_rank = default_low_rank_sizes(24)});
  const ParameterTable& table = model.parameters();
  constexpr int kRanks = 3;
  Bf16Memory backend;
  int64_t bytes = 0;
  int64_t owned = 0;
  for (int rank = 0; rank < kRanks; ++rank) {
    Weights weights(backend, table, Purpose::Training, {rank, kRanks});
    bytes += weights.weight_bytes();
    size_t index = 0;
    const auto numbered = [&](const Parameter& parameter) {
      return std::vector<double>(parameter.size(), static_cast<double>(index + 1));
    };
    for (const Parameter& parameter : table) {
      weights.write(parameter, numbered(parameter).data(), DType::F64);
      ++index;
    }
    index = 0;
    for (const Parameter& parameter : table) {
      EXPECT_EQ(read_tensor(backend, weights[ParameterId{index}].value), numbered(parameter));
      if (weights.owns(parameter)) {
        EXPECT_EQ(read_tensor(backend, weights.master(parameter)), numbered(parameter));
        ++owned;
      }
      ++index;
    }
  }
  EXPECT_EQ(owned, table.end() - table.begin());
  int64_t matrices = 0;
  for (const Parameter& each : table)
    matrices += each.is_matrix() ? table.padded_range(each).size : 0;
  const int64_t vectors = table.flat_size() - matrices;
  EXPECT_EQ(bytes, 4 * matrices + kRanks * (2 * matrices + 4 * vectors));
}

}  // namespace
}  // namespace rwkvtrain
