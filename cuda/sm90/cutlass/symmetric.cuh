#pragma once

#include "cuda/sm90/cutlass/gemm.cuh"

namespace rwkvtrain::cuda {

// Adds a value on the diagonal. ExponentialsNode says which values a thread holds.
struct DiagonalNode : EpilogueNode<float> {
  using EpilogueNode::EpilogueNode;

  struct Callbacks : fusion::EmptyConsumerStoreCallbacks {
    float value;
    int rows_to_diagonal;  // from this thread's first value

    template <int kSize>
    CUTLASS_DEVICE Floats<kSize> visit(const Floats<kSize>&, int, int down, int across,
                                       Floats<kSize> values) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        const int row = down * 64 + i / 2 % 2 * 8;
        const int column = across * 2 * kSize + i / 4 * 8 + i % 2;
        if (row - column == rows_to_diagonal) values[i] += value;
      }
      return values;
    }
  };

  template <bool, class Tile>
  CUTLASS_DEVICE Callbacks get_consumer_store_callbacks(const Tile& tile) {
    const auto left = tile.residue_tCcD;
    return {{}, *op, static_cast<int>(cute::get<0>(left) - cute::get<1>(left))};
  }
};

// Also stores each tile as its mirror image. One on the diagonal is its own, and two stores to it
// would race with values that differ in their rounding.
struct MirrorNode : StoreTransposed<cutlass::half_t> {
  using Base = StoreTransposed<cutlass::half_t>;
  using Base::Base;

  template <class BaseCallbacks>
  struct Callbacks : BaseCallbacks {
    bool on_diagonal;

    CUTLASS_DEVICE void tma_store(int down, int across, int iteration, bool issues) {
      BaseCallbacks::tma_store(down, across, iteration, issues && !on_diagonal);
    }
  };

  template <bool kReferenceSource, class Tile>
  CUTLASS_DEVICE auto get_consumer_store_callbacks(const Tile& tile) {
    auto base = Base::get_consumer_store_callbacks<kReferenceSource>(tile);
    return Callbacks<decltype(base)>{
        base, cute::get<0>(tile.tile_coord_mnkl) == cute::get<1>(tile.tile_coord_mnkl)};
  }
};

template <class LayoutOfA, class LayoutOfB>
void launch_symmetric(const SymmetricProducts& op, cudaStream_t stream) {
  using Half = cutlass::half_t;
  using Tree = fusion::Sm90EVT<
      MirrorNode, fusion::Sm90EVT<DiagonalNode, fusion::Sm90LinearCombination<float, float, Half>>>;
  const ProductOperands& product = op.product;
  // CUTLASS describes the addend to the card even if a scale of 0 leaves it unread.
  const bool adds = op.addend != nullptr;
  const Tree::Arguments tree{
      {{{{adds ? op.addend_scale : 0}}, {}, {{{op.scale}}, {}, {}}, {}}, op.diagonal},
      {static_cast<Half*>(product.out),
       {{}, product.out_stride, product.out_stride * product.rows}}};
  using Tiles = Tiling<SymmetricProducts::kTileSide, SymmetricProducts::kTileSide>;
  Gemm<Tiles, Half, LayoutOfB, Half, Half, Tree, LayoutOfA, TriangleOrder>::launch(
      product, adds ? op.addend : product.out, tree, stream);
}

}  // namespace rwkvtrain::cuda
