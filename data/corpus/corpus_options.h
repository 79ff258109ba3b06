#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace rwkvtrain {

// Names the rules by which files become tokens. A run keeps those it began with, since others would
// move its place in the data. Version 1 took every match of a glob, and read each text file,
// JSON too, byte for byte.
constexpr int64_t kDataVersion = 2;

struct CorpusOptions {
  std::string key = "data.train";  // what messages call this data: a config key, or "--data"
  int64_t vocab_size = 0;          // the model's
  std::string tokenizer;           // data.tokenizer; empty is "bytes" for a vocabulary of 257
  // Keeps the tokens of text, in files named after `key`, and is created only if there is text.
  // Left empty, they go to temporary files that leave no trace.
  std::filesystem::path text_folder;
  bool may_change_text_folder = true;  // if not, tokens that it lacks go to temporary files
  std::function<void(const std::string&)> log = [](const std::string&) {};
  // Set for training data: the entries of data.validation, whose files no glob may take in.
  std::optional<std::vector<std::string>> held_out;
  int64_t data_version = kDataVersion;
};

}  // namespace rwkvtrain
