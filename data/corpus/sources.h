#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/corpus/corpus_options.h"

namespace rwkvtrain {

// One file of a corpus, recognised but not yet opened.
struct Source {
  enum class Kind { Binidx, LlmcShard, Records, TextFile, BuiltinText };

  Kind kind;
  std::string name;       // a path; the prefix of a binidx
  std::string_view text;  // of BuiltinText

  bool is_text() const { return kind == Kind::TextFile || kind == Kind::BuiltinText; }
  bool is_token_file() const { return kind == Kind::Binidx || kind == Kind::LlmcShard; }
  std::string data_file() const { return kind == Kind::Binidx ? name + ".bin" : name; }
};

// What the entries of a config's list stand for, in order; a glob's matches are sorted by name.
// Throws InputError.
std::vector<Source> find_sources(const std::vector<std::string>& entries,
                                 const CorpusOptions& options);

// Whether an entry names no file here, as when a run is planned on another machine.
bool is_absent(const std::string& entry);

}  // namespace rwkvtrain
