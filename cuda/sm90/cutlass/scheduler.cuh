#pragma once

// clang-format off: CUTLASS's headers need this order.
#include <cutlass/cutlass.h>
#include <cute/tensor.hpp>
#include <cutlass/gemm/kernel/tile_scheduler.hpp>
// clang-format on

#include "cuda/sm90/cutlass/tile_orders.h"

namespace rwkvtrain::cuda {

// Hands out tiles in an order of tile_orders.h. CUTLASS's own orders pad a matrix to whole bands,
// and compute the padding. Its scheduler here walks a matrix that is two tiles high, whose columns
// stand for the order's pairs.
template <class Order, class Factor>
struct PairScheduler : cutlass::gemm::kernel::detail::PersistentTileSchedulerSm90 {
  using Base = PersistentTileSchedulerSm90;
  struct Params : Base::Params {
    Order order;
  };

  Order order;

  CUTLASS_DEVICE explicit PairScheduler(const Params& params) : Base(params), order(params.order) {}

  template <class Shape, class Tile, class Cluster, class... Unused>
  static Params to_underlying_arguments(Shape shape, Tile, Cluster,
                                        const cutlass::KernelHardwareInfo& card, Unused...) {
    static_assert(cute::size<0>(Cluster()) == 2 && cute::size(Cluster()) == 2);
    constexpr int kRows = cute::size<0>(Tile());
    constexpr int kCols = cute::size<1>(Tile());
    const auto [rows, cols, depth, batch] = shape;
    const Order made(cute::ceil_div(rows, kRows), cute::ceil_div(cols, kCols),
                     int64_t{kRows} * depth * sizeof(Factor));
    Params params{{}, made};
    params.initialize(dim3(2, made.pairs(), batch), {2, 1, 1}, card, 1, RasterOrderOptions::AlongN);
    return params;
  }

  CUTLASS_DEVICE WorkTileInfo get_current_work() const {
    const WorkTileInfo work = Base::get_current_work();
    if (!work.is_valid()) return work;
    const TilePosition tile = order.tile(work.N_idx, work.M_idx);
    return {tile.row, tile.column, work.L_idx, true};
  }

  template <class Cluster>
  CUTLASS_DEVICE WorkTileInfo initial_work_tile_info(Cluster) const {
    return get_current_work();
  }
};

}  // namespace rwkvtrain::cuda

template <class Order, class Factor, class Architecture, class Tile, class Cluster,
          uint32_t kStages>
struct cutlass::gemm::kernel::detail::TileSchedulerSelector<
    rwkvtrain::cuda::PairScheduler<Order, Factor>, Architecture, Tile, Cluster, kStages> {
  using Scheduler = rwkvtrain::cuda::PairScheduler<Order, Factor>;
};
