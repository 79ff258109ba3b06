// The first byte gives the length of a .idx, and the rest after that is the .bin. With a length of
// zero the rest is an llm.c shard or a text.

#include "base/text_file.h"
#include "data/sampling/loader.h"
#include "data/tokens/llmc.h"
#include "tests/fuzz/harness.h"
#include "tests/support/file_formats.h"

namespace rwkvtrain::fuzz {
namespace {

void use_tokens(const std::string& path) {
  const Corpus corpus({path}, {.vocab_size = 60'000});
  fingerprint_of(corpus);
  for (const Order order : {Order::Cubic, Order::Sequential, Order::Documents, Order::Packed}) {
    read_batch(corpus, *make_sampler(corpus, {order, 2, 1}), 0, 8);
  }
}

std::string joined(const std::string& index, const std::string& tokens) {
  return static_cast<char>(index.size()) + index + tokens;
}

}  // namespace

void run(std::string_view input) {
  if (input.empty()) return;
  const std::string_view index = input.substr(1, static_cast<unsigned char>(input[0]));
  const std::string_view rest = input.substr(1 + index.size());
  if (!index.empty()) {
    as_file("pair.idx", index);
    use_tokens(as_file("pair.bin", rest));
  } else if (looks_like_llmc_shard(rest)) {
    use_tokens(as_file("shard.bin", rest));
  } else {
    const MappedFile text(as_file("text", rest));
    check_is_text(text);
    read_text(text, [](std::string_view piece) { printable(piece); });
  }
}

std::vector<std::string> seeds() {
  using namespace test;
  return {joined(binidx_index(8, 2, {3, 1, 4}), raw<uint16_t>({1, 2, 0, 0, 5, 6, 7, 0})),
          joined(binidx_index(5, 8, {2, 2}, {0, 0, 2}), raw<int64_t>({1, 2, 3, 0})),
          joined("", llmc_shard({1, 2, 3, 4, 5, 6, 7})), joined("", llmc_wide_shard({1, 2, 3})),
          joined("", raw<uint16_t>({0xfeff, 'a', 0xd83d, 0xde00}))};
}

}  // namespace rwkvtrain::fuzz
