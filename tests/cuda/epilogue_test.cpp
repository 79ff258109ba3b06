#include <array>

#include "tests/cuda/operands.h"

namespace rwkvtrain::test {
namespace {

using Epilogues = OperationTest;

// The sizes are multiples of no tile, and 4099 rows take each warpgroup of a card to a second tile.
TEST_P(Epilogues, TheSquaredReluAndItsGradientInTheChannelMixsProducts) {
  constexpr Activation kFunction = Activation::SquaredRelu;
  std::vector<std::array<int64_t, 3>> shapes{{1, 8, 8}, {77, 200, 72}, {261, 408, 328}};
  if (GetParam().name == "GpuBf16Sm90") {
    shapes.push_back({4099, 2056, 24});
    shapes.push_back({1283, 136, 3080});  // in two bands
  }
  for (const auto& shape : shapes) {
    // The square doubles the error of a sum that was rounded first.
    expect_agreement({2e-6, 6e-3}, [&](Operands& make) -> std::vector<Op> {
      const auto [rows, cols, depth] = shape;
      const Tensor x = make.activation(rows, depth);
      const Tensor outputs = make.of(make.backend().dtype(), rows, cols, [&](int64_t) {
        return static_cast<double>(std::max<int64_t>(0, make.random().below(400) - 200)) / 64;
      });
      Product forward{make.output(rows, cols), x, transposed(make.activation(cols, depth))};
      forward.epilogue = Epilogue::forward(kFunction);
      Product backward{make.output(rows, cols), x, make.activation(depth, cols)};
      backward.epilogue = Epilogue::backward(kFunction, outputs);
      // A short sum, since the sanitizers report cuBLASLt's own kernels for split ones.
      const int64_t few = std::min<int64_t>(rows, 77);
      const Product beside{make.wide_output(depth, cols), transposed(x.row_range(0, few)),
                           outputs.row_range(0, few)};
      return {Matmul{{forward}}, Matmul{{beside, backward}}};
    });
  }
}

struct HeadShape {
  int64_t rows, vocabulary, width;
  double step;  // between logits, which are multiples of it that bf16 holds exactly
  bool frozen = false;
};

HeadLoss random_head_loss(Operands& make, const HeadShape& shape) {
  const auto [rows, vocabulary, width, step, frozen] = shape;
  const auto integers = [&](int64_t count, double factor) {
    return make.of(make.backend().dtype(), count, shape.width, [&](int64_t) {
      return factor * static_cast<double>(make.random().below(5) - 2);
    });
  };
  const HeadProducts head{integers(rows, 1), integers(vocabulary, step),
                          make.output(rows, round_up(vocabulary, 8)).first_columns(vocabulary),
                          make.output(rows, width),
                          frozen ? Tensor() : make.wide(vocabulary, width, -1e-4, 1e-4)};
  const Tensor targets = make.of(DType::I32, rows, 1, [&](int64_t row) {
    if (row % 7 == 3) return int64_t{-1};
    return row % 7 == 5 ? shape.vocabulary - 1 : make.random().below(shape.vocabulary);
  });
  return {head,
          {head.logits, targets, make.wide_output(rows, 1), make.wide(1, 1, 0.01, 0.02), 0.05}};
}

// With a step of 4, targets lie hundreds below their row's peak.
TEST_P(Epilogues, TheHeadWithItsLoss) {
  std::vector<HeadShape> shapes{
      {1, 5, 8, 0.25}, {77, 331, 72, 0.125}, {261, 130, 40, 0.25, true}, {140, 700, 24, 4}};
  if (GetParam().name == "GpuBf16Sm90") shapes.push_back({1031, 9001, 24, 0.25});
  for (const HeadShape& shape : shapes) {
    expect_agreement({2e-6, 5e-3}, [&](Operands& make) -> std::vector<Op> {
      return {random_head_loss(make, shape)};
    });
  }
}

INSTANTIATE_FOR_BACKENDS(Epilogues);
INSTANTIATE_FOR_SM90(Epilogues);

}  // namespace
}  // namespace rwkvtrain::test
