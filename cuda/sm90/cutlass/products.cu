// One file for all the kernels, since reading CUTLASS's headers takes as long as compiling two.

#include "cuda/sm90/cutlass/exponentials.cuh"
#include "cuda/sm90/cutlass/squared_relu.cuh"
#include "cuda/sm90/cutlass/symmetric.cuh"

namespace rwkvtrain::cuda {

void multiply(const SquaredRelu& op, cudaStream_t stream) {
  using Tiles = Tiling<128, 128>;
  const bool backward = op.forward_outputs != nullptr;
  if (op.product.a_scale != nullptr) {
    return backward ? launch_squared_relu<true, true, Tiles>(op, stream)
                    : launch_squared_relu<true, false, Tiles>(op, stream);
  }
  return backward ? launch_squared_relu<false, true, Tiles>(op, stream)
                  : launch_squared_relu<false, false, Tiles>(op, stream);
}

void multiply(const Exponentials& op, cudaStream_t stream) {
  using Tiles = Tiling<128, Exponentials::kTileColumns>;
  return op.product.a_scale != nullptr ? launch_exponentials<true, Tiles>(op, stream)
                                       : launch_exponentials<false, Tiles>(op, stream);
}

void multiply(const SymmetricProducts& op, cudaStream_t stream) {
  return op.depth_first ? launch_symmetric<ColumnMajor, RowMajor>(op, stream)
                        : launch_symmetric<RowMajor, ColumnMajor>(op, stream);
}

}  // namespace rwkvtrain::cuda
