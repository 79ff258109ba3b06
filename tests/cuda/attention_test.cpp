#include "base/text.h"
#include "cuda/kernels/attention_layout.h"
#include "tests/cuda/operands.h"

namespace rwkvtrain::test {
namespace {

struct Case {
  int64_t sequences = 1;
  int64_t time = 1;
  int64_t heads = 1;
  int64_t kv_heads = 1;
  int64_t head_size = 64;
  int64_t reset_every = 0;
  double bound = 2;  // of queries, keys and values

  int64_t qkv_width() const { return (heads + 2 * kv_heads) * head_size; }
};

Tensor counting(Operands& make, int64_t rows, int64_t first) {
  return make.of(DType::I32, rows, 1, [&](int64_t i) { return static_cast<double>(first + i); });
}

std::vector<Op> training_ops(Operands& make, const Case& c) {
  const int64_t rows = c.sequences * c.time;
  const NumberPositions numbering{make.sequences(c.sequences, c.time, c.reset_every),
                                  counting(make, rows, -rows)};
  const Attention attention{
      c.head_size, numbering.positions, make.activation(rows, c.qkv_width(), -c.bound, c.bound),
      make.output(rows, c.heads * c.head_size), make.wide_output(c.heads, rows)};
  return {numbering, AttentionForward{attention},
          AttentionBackward{attention, make.activation(rows, c.heads * c.head_size),
                            make.output(rows, c.qkv_width())}};
}

// The backward pass starts from a rounded result, and on tensor cores rounds twice more.
constexpr Limits kUsual{2e-6, 6e-3};

class AttentionOperation : public OperationTest {
 protected:
  void expect_case(const Case& c, Limits limits = kUsual) {
    expect_agreement(limits, [&](Operands& make) { return training_ops(make, c); });
  }

  // `c.time` rows that continue a cache, whose unused part holds values too large to go unnoticed.
  void expect_cached(const Case& c, int64_t filled, int64_t capacity) {
    SCOPED_TRACE(formatted("{} after {} of {}", c.time, filled, capacity));
    expect_agreement(kUsual, [&](Operands& make) -> std::vector<Op> {
      const int64_t width = 2 * c.kv_heads * c.head_size;
      const Tensor cache = make.of(make.backend().dtype(), capacity, width, [&](int64_t i) {
        return i < filled * width ? static_cast<double>(make.random().below(65) - 32) / 16 : 8;
      });
      return {AttentionForward{{c.head_size, counting(make, c.time, filled),
                                make.activation(c.time, c.qkv_width(), -c.bound, c.bound),
                                make.output(c.time, c.heads * c.head_size)},
                               cache}};
    });
  }
};

TEST_P(AttentionOperation, AtLengthsAroundTheTiles) {
  for (const int64_t time : {2, 64, 65, 129, 200}) {
    SCOPED_TRACE(formatted("length {}", time));
    expect_case({.time = time});
  }
}

// More than the 32 tiles of queries that a block of keys counts at once.
TEST_P(AttentionOperation, OverALongSequence) {
  if (!GetParam().name.starts_with("Gpu")) GTEST_SKIP() << "too slow without a GPU";
  expect_case({.time = 2200});
}

TEST_P(AttentionOperation, AtEveryHeadSizeWithSharedKeys) {
  for (const int64_t head_size : {8, 24, 64, 128}) {
    SCOPED_TRACE(formatted("heads of {}", head_size));
    expect_case({.sequences = 2, .time = 19, .heads = 4, .kv_heads = 2, .head_size = head_size});
  }
  expect_case({.time = 70, .heads = 2, .head_size = 128});
}

TEST_P(AttentionOperation, WithResets) {
  for (const int64_t every : {3, 100}) {
    SCOPED_TRACE(formatted("a reset in {}", every));
    expect_case({.sequences = 2, .time = 140, .reset_every = every});
  }
}

// Scores of several hundred overflow an exponential that is not shifted. Nearly all the weight is
// then on one key, and the gradients are small differences.
TEST_P(AttentionOperation, WithLargeScores) {
  expect_case({.time = 70, .bound = 12}, {1e-5, 1e-2});
}

TEST_P(AttentionOperation, DecodesOnBothSidesOfEachSplit) {
  constexpr int64_t kSplit = cuda::AttentionDecodeLayout::kSplit;
  for (const int64_t filled : {0, 1, 255, 256, 1023}) expect_cached({}, filled, kSplit);
  for (const int64_t edge : {kSplit, 2 * kSplit}) {
    for (const int64_t filled : {edge - 1, edge, edge + 1}) {
      expect_cached({.heads = 2, .head_size = 8}, filled, 2 * kSplit + 2);
    }
  }
  expect_cached({.heads = 4, .kv_heads = 2, .head_size = 24}, kSplit + 5, 2 * kSplit + 1);
  expect_cached({.heads = 2, .head_size = 128}, 200, 201);
}

TEST_P(AttentionOperation, RefusesMoreHeadsThanAGridHolds) {
  if (!GetParam().on_gpu) GTEST_SKIP() << "the CPU has no grid";
  Operands make(*backend_);
  const std::vector<Op> ops = training_ops(make, {.heads = 65536, .head_size = 8});
  backend_->run(ops[0]);
  EXPECT_THROW(backend_->run(ops[1]), std::logic_error);
}

TEST_P(AttentionOperation, PrefillsACache) {
  expect_cached({.time = 40, .heads = 2}, 0, 40);
  expect_cached({.time = 131}, 77, 300);
}

TEST_P(AttentionOperation, NumbersLongSequences) {
  for (const int64_t every : {0, 7, 900}) {
    expect_agreement({0, 0}, [&](Operands& make) -> std::vector<Op> {
      return {NumberPositions{make.sequences(2, 2500, every), counting(make, 5000, -5000)}};
    });
  }
}

TEST_P(AttentionOperation, RotatesAtDistantPositions) {
  for (const int64_t head_size : {24, 128}) {
    expect_agreement(kOneRounding, [&](Operands& make) -> std::vector<Op> {
      const auto rotate = [&](int64_t first, bool backward) {
        return Rotate{make.activation(5, 11 * head_size), counting(make, 5, first), 9 * head_size,
                      head_size, backward};
      };
      return {rotate(0, false), rotate(1'000'000, false), rotate(4000, true)};
    });
  }
}

TEST_P(AttentionOperation, AddsBiasesWithAndWithoutGelu) {
  for (const int64_t width : {5, 776, 1003}) {
    SCOPED_TRACE(formatted("width {}", width));
    expect_agreement(kOneRounding, [&](Operands& make) -> std::vector<Op> {
      const auto rows = [&](double bound) { return make.activation(35, width, -bound, bound); };
      const Trainable bias = make.vector(width, -1, 1);
      return {BiasForward{rows(1), bias.value},
              BiasForward{rows(12), bias.value, make.output(35, width)},
              BiasBackward{rows(1), bias.gradient}, BiasBackward{rows(1), bias.gradient, rows(12)},
              ActivationForward{Activation::Gelu, rows(12)}};
    });
  }
}

TEST_P(AttentionOperation, EmbedsPositions) {
  expect_agreement(kOneRounding, [&](Operands& make) -> std::vector<Op> {
    return {EmbeddingForward{counting(make, 9, 11), make.activation(20, 1032), make.output(9, 1032),
                             counting(make, 9, 2), make.activation(11, 1032)}};
  });
}

INSTANTIATE_FOR_BACKENDS(AttentionOperation);

}  // namespace
}  // namespace rwkvtrain::test
