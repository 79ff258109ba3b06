#pragma once

#include <numeric>
#include <string>
#include <vector>

#include "data/corpus/corpus.h"
#include "tests/support/bad_input.h"
#include "tests/support/file_formats.h"
#include "tests/support/paths.h"

namespace rwkvtrain::test {

using Ids = std::vector<int32_t>;

// Documents of these sizes, in which each token's id is its position.
inline std::string counting_file(const std::string& prefix, const Ids& sizes,
                                 int32_t first_id = 0) {
  Ids tokens(std::accumulate(sizes.begin(), sizes.end(), 0));
  std::iota(tokens.begin(), tokens.end(), first_id);
  put_file(prefix + ".idx", binidx_index(4, 4, sizes));
  return put_file(prefix + ".bin", raw(tokens));
}

inline Corpus counting_corpus(const Ids& sizes) {
  const TemporaryFolder folder;
  return {{counting_file(folder / "t", sizes)}, {.vocab_size = 1 << 30}};
}

}  // namespace rwkvtrain::test
