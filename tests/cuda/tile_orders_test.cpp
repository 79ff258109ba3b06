// A tile that no block computes stays unwritten, and two blocks that wrote one would race.

#include "cuda/sm90/cutlass/tile_orders.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

namespace rwkvtrain::cuda {
namespace {

using Tiles = std::vector<std::pair<int, int>>;

// Those inside a matrix of this size, in the order's sequence.
template <class Order>
Tiles tiles_of(int rows, int columns, int64_t row_bytes) {
  const Order order(rows, columns, row_bytes);
  Tiles tiles;
  for (int pair = 0; pair < order.pairs(); ++pair) {
    EXPECT_EQ(order.tile(pair, 0).column, order.tile(pair, 1).column);
    for (const int member : {0, 1}) {
      const auto [row, column] = order.tile(pair, member);
      EXPECT_TRUE(row >= 0 && column >= 0 && column < columns);
      if (row < rows) tiles.emplace_back(row, column);
    }
  }
  return tiles;
}

TEST(BandOrder, HoldsEachTileOnce) {
  for (int rows = 1; rows <= 23; ++rows) {
    for (const int columns : {1, 5}) {
      for (const int64_t row_bytes :
           {int64_t{1024}, BandOrder::kBandBytes / 7, 3 * BandOrder::kBandBytes}) {
        const Tiles tiles = tiles_of<BandOrder>(rows, columns, row_bytes);
        EXPECT_EQ(std::ssize(tiles), rows * columns);
        EXPECT_EQ(std::set(tiles.begin(), tiles.end()).size(), tiles.size());
      }
    }
  }
}

TEST(BandOrder, FinishesABandBeforeTheNext) {
  const Tiles expected{{0, 0}, {1, 0}, {2, 0}, {3, 0}, {0, 1},
                       {1, 1}, {2, 1}, {3, 1}, {4, 0}, {4, 1}};
  EXPECT_EQ(tiles_of<BandOrder>(5, 2, BandOrder::kBandBytes / 4), expected);
}

TEST(TriangleOrder, HoldsEachTileOrItsMirrorImageOnce) {
  for (int side = 1; side <= 41; ++side) {
    Tiles tiles = tiles_of<TriangleOrder>(side, side, 0);
    for (auto& [row, column] : tiles) {
      if (row > column) std::swap(row, column);
    }
    EXPECT_EQ(std::ssize(tiles), side * (side + 1) / 2);
    EXPECT_EQ(std::set(tiles.begin(), tiles.end()).size(), tiles.size());
  }
}

}  // namespace
}  // namespace rwkvtrain::cuda
