// For a build that has cuda/sm90 but no CUTLASS, in which the kernel table never chooses these.

#include "base/require.h"
#include "cuda/sm90/cutlass/products.h"

namespace rwkvtrain::cuda {

void multiply(const SquaredRelu& /*op*/, CUstream_st* /*stream*/) {
  require(false, "this build has no CUTLASS");
}

void multiply(const Exponentials& /*op*/, CUstream_st* /*stream*/) {
  require(false, "this build has no CUTLASS");
}

void multiply(const SymmetricProducts& /*op*/, CUstream_st* /*stream*/) {
  require(false, "this build has no CUTLASS");
}

}  // namespace rwkvtrain::cuda
