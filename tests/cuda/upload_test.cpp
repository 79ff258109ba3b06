#include <numeric>
#include <vector>

#include "tests/cuda/backends.h"

namespace rwkvtrain::test {
namespace {

using Upload = BackendTest;

// The source is pinned, because the GPU then really reads it late. The sizes cover uploads that
// share the staging buffer, overflow it, and exceed it.
TEST_P(Upload, LeavesTheSourceFreeOnReturn) {
  const std::vector<int64_t> counts{1, 1000, 400'000, 400'000, 400'000, 7, 3'000'000, 5};
  const std::shared_ptr<void> memory = backend_->allocate_host(3'000'000 * sizeof(int32_t));
  auto* source = static_cast<int32_t*>(memory.get());
  std::vector<Buffer> targets;
  targets.reserve(counts.size());
  for (const int64_t count : counts) targets.push_back(backend_->allocate(DType::I32, count, 1));

  int32_t first = 0;
  for (const Buffer& target : targets) {
    std::iota(source, source + target.rows, ++first);
    backend_->upload(target, source);
    source[target.rows - 1] = source[0] = -1;
  }
  first = 0;
  for (const Buffer& target : targets) {
    std::vector<int32_t> expected(target.rows);
    std::iota(expected.begin(), expected.end(), ++first);
    std::vector<int32_t> arrived(target.rows);
    backend_->download(arrived.data(), target);
    EXPECT_TRUE(arrived == expected) << "upload " << first;
  }
}

INSTANTIATE_FOR_BACKENDS(Upload);

}  // namespace
}  // namespace rwkvtrain::test
