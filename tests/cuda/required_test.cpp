#include "tests/support/required.h"

#include <stdexcept>

namespace rwkvtrain::test {
namespace {

TEST(RequiredNeeds, AreNamedInAListWithoutMisspellings) {
  EXPECT_FALSE(names_need("", Need::Gpu));
  EXPECT_FALSE(names_need("reference", Need::Gpu));
  EXPECT_FALSE(names_need("gpu", Need::Reference));
  EXPECT_TRUE(names_need("gpu,reference", Need::Gpu));
  EXPECT_TRUE(names_need("gpu,reference", Need::Reference));
  EXPECT_THROW(names_need("gpu,refrence", Need::Gpu), std::invalid_argument);
}

}  // namespace
}  // namespace rwkvtrain::test
