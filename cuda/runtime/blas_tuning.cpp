#include "cuda/runtime/blas_tuning.h"

#include "cuda/runtime/blas_common.h"

// These rules were measured on an H200 at its power limit, which sustained training reaches.

namespace rwkvtrain::cuda {
namespace {

constexpr size_t kTunedRelease = 1301;    // cuBLAS 13.1, which comes with CUDA 13.0
constexpr int32_t kHopperAlgorithm = 66;  // the family of kernels that it suggests there

// Values of cublasLtMatmulTile_t and cublasLtClusterShape_t, which older headers lack.
enum Tile : uint32_t { k128x160 = 29, k176x128 = 201 };
enum Cluster : uint16_t { k2x1 = 3, k1x2 = 5 };

struct Variant {
  Tile tile;
  uint32_t option;  // undocumented; it picks one of the kernels with this tile
  Cluster cluster;
};

int32_t read_setting(const cublasLtMatmulAlgo_t& algorithm,
                     cublasLtMatmulAlgoConfigAttributes_t attribute) {
  int32_t value = 0;
  check(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value, sizeof(value), nullptr),
        "choosing an algorithm");
  return value;
}

bool is_tuned_platform(const cublasLtMatmulAlgo_t& suggested) {
  int device = 0;
  int major = 0;
  check(cudaGetDevice(&device), "choosing an algorithm");
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device),
        "choosing an algorithm");
  return major == 9 && cublasLtGetVersion() / 100 == kTunedRelease &&
         read_setting(suggested, CUBLASLT_ALGO_CONFIG_ID) == kHopperAlgorithm;
}

std::optional<Variant> faster_variant(const Product& product) {
  // With fewer values, it matters more how evenly the tiles fill the card, which the library knows.
  constexpr int64_t kLeastValues = int64_t{1} << 24;
  constexpr int64_t kLeastColumns = 512;
  constexpr int64_t kShortSum = 2048;
  const Tensor& out = product.out;
  if (product.batch > 1 || out.size() < kLeastValues || out.cols < kLeastColumns) return {};
  const bool short_sums = product.a.cols() <= kShortSum;
  // With short sums, writing the result is much of the work. This kernel writes one tile while it
  // sums the next.
  if (short_sums && out.dtype == DType::BF16) return Variant{k128x160, 1, k2x1};
  if (!short_sums && out.dtype == DType::F32 && is_fp8(product)) return Variant{k176x128, 6, k1x2};
  return {};
}

}  // namespace

std::optional<cublasLtMatmulAlgo_t> tuned_algorithm(const Product& product,
                                                    cublasLtMatmulAlgo_t suggested) {
  const std::optional<Variant> variant = faster_variant(product);
  if (!variant || !is_tuned_platform(suggested) ||
      read_setting(suggested, CUBLASLT_ALGO_CONFIG_SPLITK_NUM) > 1)
    return {};
  const auto set = [&](cublasLtMatmulAlgoConfigAttributes_t attribute, auto value) {
    check(cublasLtMatmulAlgoConfigSetAttribute(&suggested, attribute, &value, sizeof(value)),
          "choosing an algorithm");
  };
  set(CUBLASLT_ALGO_CONFIG_TILE_ID, variant->tile);
  set(CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, variant->option);
  set(CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, variant->cluster);
  return suggested;
}

}  // namespace rwkvtrain::cuda
