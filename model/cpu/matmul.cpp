#include <Eigen/Core>
#include <algorithm>
#include <vector>

#include "base/errors.h"
#include "base/parallel.h"
#include "model/cpu/ops.h"

namespace rwkvtrain::cpu {
namespace {

template <class T>
using View = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>,
                        Eigen::Unaligned, Eigen::OuterStride<>>;

template <class T>
View<T> view(const Tensor& tensor) {
  return {tensor.as<T>(), tensor.rows, tensor.cols, Eigen::OuterStride<>(tensor.stride)};
}

// The part of a product's output that one thread computes.
struct Tile {
  const Product* product;
  int64_t row, rows, col, cols;
};

// Large enough for Eigen to run near its peak, small enough to share among many cores.
int64_t tile_edge(int64_t size) { return round_up(ceil_div(size, ceil_div(size, 256)), 24); }

template <class T>
void multiply(const Tile& tile) {
  const auto& [product, row, rows, col, cols] = tile;
  View<T> whole = view<T>(product->out);
  auto out = whole.block(row, col, rows, cols);
  if (!product->addend) {
    out.setZero();
  } else if (product->addend.data != product->out.data || product->addend_scale != 1) {
    out = T(product->addend_scale) * view<T>(product->addend).block(row, col, rows, cols);
  }
  const auto scale = T(product->scale);
  const View<T> a = view<T>(product->a.stored);
  const View<T> b = view<T>(product->b.stored);
  const auto times_b = [&](const auto& left) {
    if (tile.product->b.transposed) {
      out.noalias() += scale * left * b.middleRows(tile.col, tile.cols).transpose();
    } else {
      out.noalias() += scale * left * b.middleCols(tile.col, tile.cols);
    }
  };
  if (product->a.transposed) {
    times_b(a.middleCols(row, rows).transpose());
  } else {
    times_b(a.middleRows(row, rows));
  }
}

}  // namespace

template <class T>
void Ops<T>::operator()(const Matmul& op) const {
  std::vector<Tile> tiles;
  const std::vector<Product> products = op.items();
  for (const Product& product : products) {
    const int64_t rows = product.out.rows;
    const int64_t cols = product.out.cols;
    require(product.a.rows() == rows && product.b.cols() == cols &&
                product.a.cols() == product.b.rows(),
            "the shapes of a matrix product disagree");
    require(product.a.format == FactorFormat::Plain && product.b.format == FactorFormat::Plain,
            "the CPU multiplies only plain factors");
    const int64_t height = tile_edge(rows);
    const int64_t width = tile_edge(cols);
    for (int64_t row = 0; row < rows; row += height) {
      for (int64_t col = 0; col < cols; col += width) {
        tiles.push_back(
            {&product, row, std::min(height, rows - row), col, std::min(width, cols - col)});
      }
    }
  }
  parallel_for(std::ssize(tiles), [&](int64_t i) { multiply<T>(tiles[i]); });
  op.for_each_epilogue(*this);
}

RWKVTRAIN_INSTANTIATE(Matmul);

}  // namespace rwkvtrain::cpu
