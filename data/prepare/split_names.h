#pragma once

#include <string>

namespace rwkvtrain {

enum class Split { None, Train, Validation, Test };

// What the name of a file or a folder says about the split that it holds. The words are those that
// Hugging Face's `datasets` recognises: train, training; validation, valid, val, dev; test,
// testing, eval, evaluation; and also tests, holdout and heldout. Anything but a letter separates
// words, and the last such word decides.
struct SplitName {
  Split split = Split::None;
  // The other words, which the splits of one data set share: "wiki " for wiki.test.raw.
  std::string family;
  // Whether only numbers and extensions follow the word: in a-test.1.json, but not in test-a.json.
  bool ends_with_split = false;
  bool is_bare = false;  // whether it has no other words: test_data.json, but not a-test.json
};

SplitName parse_split_name(const std::string& name);

}  // namespace rwkvtrain
