#pragma once

// The tiles that are computed of a symmetric matrix: exactly one of each tile and its mirror image.
// They come in pairs from one column, since the two blocks of a cluster share a column's loads.
//
// A column takes the tiles from the top down to the diagonal, which for an even column is an odd
// number. So column 4i also takes the mirror image of the tile in row 4i of column 4i + 2.

namespace rwkvtrain::cuda {

struct TilePosition {
  int row, column;  // the row may lie below the matrix, in one pair at most
};

constexpr int pairs_in_column(int column) { return column / 2 + (column % 4 == 2 ? 0 : 1); }

// For a matrix of `tiles` by `tiles`.
constexpr int count_tile_pairs(int tiles) {
  int pairs = 0;
  for (int column = 0; column < tiles; ++column) pairs += pairs_in_column(column);
  return pairs;
}

// `member` is 0 or 1.
constexpr TilePosition tile_of_pair(int pair, int member) {
  int column = 0;
  for (; pair >= pairs_in_column(column); ++column) pair -= pairs_in_column(column);
  const int row = 2 * pair + member;
  if (column % 4 == 0 && row == column + 1) return {column + 2, column};
  if (column % 4 == 2 && row == column - 2) return {column, column};
  return {row, column};
}

}  // namespace rwkvtrain::cuda
