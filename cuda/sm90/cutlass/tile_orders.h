#pragma once

#include <cstdint>

// The orders in which a product's tiles are computed. They come in pairs from one column, since the
// two blocks of a cluster share a column's loads. An order is made from the result's size in tiles,
// and the bytes of the left factor that a row of tiles reads.

namespace rwkvtrain::cuda {

struct TilePosition {
  int row, column;  // the row may lie below the matrix
};

// Every tile, in bands of rows. A band's part of the left factor stays in the L2 cache while the
// right factor streams past, so the higher the bands, the less is read from memory.
struct BandOrder {
  static constexpr int64_t kBandBytes = int64_t{8} << 20;

  int row_pairs = 0, columns = 0, pairs_in_band = 1;

  BandOrder() = default;
  constexpr BandOrder(int rows, int tile_columns, int64_t row_bytes)
      : row_pairs((rows + 1) / 2), columns(tile_columns) {
    const int64_t bands = (2 * row_pairs * row_bytes + kBandBytes - 1) / kBandBytes;
    pairs_in_band = static_cast<int>((row_pairs + bands - 1) / bands);
  }

  constexpr int pairs() const { return row_pairs * columns; }

  // `member` is 0 or 1.
  constexpr TilePosition tile(int pair, int member) const {
    const int top = pair / (pairs_in_band * columns) * pairs_in_band;
    const int height = row_pairs - top < pairs_in_band ? row_pairs - top : pairs_in_band;
    const int within = pair - top * columns;
    return {2 * (top + within % height) + member, within / height};
  }
};

// For a symmetric matrix: exactly one of each tile and its mirror image. A column takes the tiles
// from the top down to the diagonal, which for an even column is an odd number. So column 4i also
// takes the mirror image of the tile in row 4i of column 4i + 2.
struct TriangleOrder {
  int side = 0;

  TriangleOrder() = default;
  constexpr TriangleOrder(int rows, int /*columns*/, int64_t /*row_bytes*/) : side(rows) {}

  constexpr int pairs() const { return (side * (side + 1) / 2 + 1) / 2; }

  static constexpr TilePosition tile(int pair, int member) {
    int column = 0;
    for (; pair >= pairs_in(column); ++column) pair -= pairs_in(column);
    const int row = 2 * pair + member;
    if (column % 4 == 0 && row == column + 1) return {column + 2, column};
    if (column % 4 == 2 && row == column - 2) return {column, column};
    return {row, column};
  }

 private:
  static constexpr int pairs_in(int column) { return column / 2 + (column % 4 == 2 ? 0 : 1); }
};

}  // namespace rwkvtrain::cuda
