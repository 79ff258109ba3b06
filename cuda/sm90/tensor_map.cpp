#include "cuda/sm90/tensor_map.h"

#include <cuda.h>
#include <cuda_runtime.h>

#include <bit>

#include "base/require.h"
#include "cuda/status.h"

namespace rwkvtrain::cuda {
namespace {

using Encoder = decltype(&cuTensorMapEncodeTiled);

// Looked up and not linked, so that the program also starts on a machine with no driver.
Encoder find_encoder() {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                         cudaEnableDefault),
        "looking up tensor maps in the driver");
  require(function != nullptr, "the driver has no tensor maps");
  return reinterpret_cast<Encoder>(function);
}

}  // namespace

TensorMap map_tiles(const void* activation, int64_t sequences, int64_t time, int64_t width) {
  if (activation == nullptr) return {};
  static const Encoder encode = find_encoder();
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(width), static_cast<cuuint64_t>(time),
                              static_cast<cuuint64_t>(sequences)};
  const cuuint64_t byte_strides[] = {2 * sizes[0], 2 * sizes[0] * sizes[1]};
  const cuuint32_t tile[] = {kMappedTileSize, kMappedTileSize, 1};
  const cuuint32_t steps[] = {1, 1, 1};
  CUtensorMap map{};
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 3, const_cast<void*>(activation), sizes,
             byte_strides, tile, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  require(result == CUDA_SUCCESS, "the driver refused an activation's tensor map");
  return std::bit_cast<TensorMap>(map);
}

}  // namespace rwkvtrain::cuda
