// The .mask beside a binidx of one chat.

#include "data/corpus/fingerprint.h"
#include "data/prepare/prepare.h"
#include "data/sampling/validation_windows.h"
#include "tests/fuzz/harness.h"

namespace rwkvtrain::fuzz {
namespace {

struct Chat {
  Chat() {
    const std::string file = as_file("chat", R"({"instruction": "a question", "output": "so"})");
    prepare({.inputs = {file}, .output = file});
    prefix = file + ".idx";
    mask = MappedFile(file + ".mask").bytes();
  }

  std::string prefix;
  std::string mask;
};

const Chat& chat() {
  static const Chat prepared;
  return prepared;
}

}  // namespace

void run(std::string_view input) {
  const std::string& prefix = chat().prefix;
  as_file("chat.mask", input);
  const Corpus corpus({prefix}, {.vocab_size = 257});
  fingerprint_of(corpus);
  ValidationWindows(corpus, {5, 9, Order::Packed}).batch(0, 9);
}

std::vector<std::string> seeds() { return {chat().mask}; }

}  // namespace rwkvtrain::fuzz
