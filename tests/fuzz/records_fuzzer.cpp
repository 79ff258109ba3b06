// An input of `prepare`, which takes it as JSON and skips broken records. What it writes must open.

#include "base/errors.h"
#include "data/corpus/corpus.h"
#include "data/prepare/prepare.h"
#include "tests/fuzz/harness.h"

namespace rwkvtrain::fuzz {

void run(std::string_view input) {
  const std::string file = as_file("records.json", input);
  const std::string prefix = file + "-tokens";
  const Prepared result = prepare({.inputs = {file}, .output = prefix, .skip_broken = true});
  try {
    const Corpus corpus({prefix}, {.vocab_size = 257});
    require(corpus.tokens() == result.sets[0].tokens, "prepare miscounted its tokens");
  } catch (const InputError& error) {
    require(false, error.what());
  }
}

std::vector<std::string> seeds() {
  return {
      "{\"text\": \"a\\u00e9\\ud83d\\ude00\"}\r\n\n\"b\"\n",
      R"([{"instruction": "a", "input": null, "output": "b\n\nc", "system": "d"}, {"text": "e"}])",
      R"({"messages": [{"role": "user", "content": [{"text": "a"}]},)"
      "\n"
      R"( {"from": "GPT", "value": "b"}]})"};
}

}  // namespace rwkvtrain::fuzz
