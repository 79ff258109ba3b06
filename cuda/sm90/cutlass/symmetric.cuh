#pragma once

#include "cuda/sm90/cutlass/gemm.cuh"
#include "cuda/sm90/cutlass/tile_pairs.h"

namespace rwkvtrain::cuda {

// Has CUTLASS's scheduler walk a matrix that is two tiles high, and takes each of its columns for
// one of the pairs of tile_pairs.h.
struct TilePairScheduler : cutlass::gemm::kernel::detail::PersistentTileSchedulerSm90 {
  using Base = PersistentTileSchedulerSm90;
  using Base::Base;

  template <class Shape, class Tile, class Cluster, class... Unused>
  static Params to_underlying_arguments(Shape shape, Tile tile, Cluster cluster,
                                        const cutlass::KernelHardwareInfo& card, Unused...) {
    constexpr int kSide = cute::size<0>(Tile());
    static_assert(cute::size<1>(Tile()) == kSide && cute::size<0>(Cluster()) == 2 &&
                  cute::size(Cluster()) == 2);
    const int pairs = count_tile_pairs(cute::ceil_div(cute::get<0>(shape), kSide));
    return Base::to_underlying_arguments(Shape{2 * kSide, pairs * kSide, 1, cute::get<3>(shape)},
                                         tile, cluster, card, {1, RasterOrderOptions::AlongN});
  }

  CUTLASS_DEVICE WorkTileInfo get_current_work() const {
    const WorkTileInfo work = Base::get_current_work();
    if (!work.is_valid()) return work;
    const TilePosition tile = tile_of_pair(work.N_idx, work.M_idx);
    return {tile.row, tile.column, work.L_idx, true};
  }

  template <class Cluster>
  CUTLASS_DEVICE WorkTileInfo initial_work_tile_info(Cluster) const {
    return get_current_work();
  }
};

}  // namespace rwkvtrain::cuda

template <class Architecture, class Tile, class Cluster, uint32_t kStages>
struct cutlass::gemm::kernel::detail::TileSchedulerSelector<rwkvtrain::cuda::TilePairScheduler,
                                                            Architecture, Tile, Cluster, kStages> {
  using Scheduler = rwkvtrain::cuda::TilePairScheduler;
};

namespace rwkvtrain::cuda {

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
  using Tree = fusion::Sm90EVT<MirrorNode, fusion::Sm90LinearCombination<float, float, Half>>;
  const ProductOperands& product = op.product;
  // CUTLASS describes the addend to the card even if a scale of 0 leaves it unread.
  const bool adds = op.addend != nullptr;
  Gemm<Tiling<SymmetricProducts::kTileSide, SymmetricProducts::kTileSide>, Half, LayoutOfB, Half,
       Half, Tree, LayoutOfA,
       TilePairScheduler>::launch(product, adds ? op.addend : product.out,
                                  {{{{adds ? op.addend_scale : 0}}, {}, {{{op.scale}}, {}, {}}, {}},
                                   {static_cast<Half*>(product.out),
                                    {{}, product.out_stride, product.out_stride * product.rows}}},
                                  stream);
}

}  // namespace rwkvtrain::cuda
