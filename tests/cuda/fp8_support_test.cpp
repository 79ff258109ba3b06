#include "cuda/runtime/fp8_support.h"

#include "tests/support/bad_input.h"

namespace rwkvtrain::test {
namespace {

TEST(Fp8Support, AdaNeedsANewerCublasThanHopper) {
  const cuda::Card ada{"RTX 4090", 89};
  const cuda::Card hopper{"H100", 90};
  EXPECT_TRUE(refuses([&] { cuda::require_fp8_products(ada, 120002); },
                      {"RTX 4090", "cuBLAS 12.1.3", "is 12.0.2", "bf16"}));
  EXPECT_NO_THROW(cuda::require_fp8_products(ada, 120103));
  EXPECT_TRUE(refuses([&] { cuda::require_fp8_products(hopper, 111003); }, {"cuBLAS 11.11.3"}));
  EXPECT_NO_THROW(cuda::require_fp8_products(hopper, 111103));
}

}  // namespace
}  // namespace rwkvtrain::test
