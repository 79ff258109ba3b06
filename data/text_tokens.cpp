#include "data/text_tokens.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>

#include "data/binidx.h"
#include "data/binidx_writer.h"
#include "data/text_file.h"
#include "data/utf8.h"
#include "model/core/hash.h"

namespace rwkvtrain {
namespace {

namespace fs = std::filesystem;
using Texts = std::span<const Source>;

std::string name_of(Texts texts) {
  if (texts.size() == 1) return texts.front().name;
  return concat(texts.front().name, " and the texts after it (", texts.size(), " in all)");
}

void read_source(const Source& text, const std::function<void(std::string_view)>& take) {
  if (text.kind == Source::Kind::BuiltinText) return take(text.text);
  read_text(MappedFile(text.name), take);
}

// The first that is not valid UTF-8, or 0.
int64_t first_invalid_line(const Source& text) {
  constexpr size_t kLongestCharacter = 4;
  int64_t line = 1;
  std::string rest;  // a character that a piece's end cut, or else the invalid bytes
  read_source(text, [&](std::string_view piece) {
    if (rest.size() >= kLongestCharacter) return;
    rest += piece;
    const size_t valid = valid_utf8_length(rest);
    line += std::count(rest.data(), rest.data() + valid, '\n');
    rest.erase(0, valid);
  });
  return rest.empty() ? 0 : line;
}

// Says once each why some text may not be read as it was meant.
void log_doubts(Texts texts, const CorpusOptions& options) {
  const auto json = std::ranges::find_if(texts, [](const Source& text) {
    return text.name.ends_with(".jsonl") || text.name.ends_with(".json");
  });
  if (json != texts.end()) {
    options.log(json->name + " is read as plain text, with its braces and field names; " +
                "`rwkvtrain prepare` reads its records");
  }
  for (const Source& text : texts) {
    if (const int64_t line = first_invalid_line(text); line > 0) {
      return options.log(
          concat(text.name, " line ", line, " is not valid UTF-8, and its bytes are ",
                 "taken as they are; if it has another encoding, convert it with iconv"));
    }
  }
}

uint64_t hash_texts(Texts texts, const Tokenizer& tokenizer) {
  Hasher all;
  all.add_number(hash_vocabulary(tokenizer));
  for (const Source& text : texts) {
    Hasher one;
    read_source(text, [&](std::string_view piece) { one.add(piece); });
    all.add_number(one.digest());
  }
  return all.digest();
}

TokenFile write_tokens(Texts texts, const Tokenizer& tokenizer, const std::string& prefix) {
  BinidxWriter writer(prefix);
  std::string pending;
  std::vector<uint16_t> ids;
  const auto encode = [&](size_t bytes) {
    ids.clear();
    tokenizer.encode(std::string_view(pending).substr(0, bytes), ids);
    writer.add(ids);
    pending.erase(0, bytes);
  };
  for (const Source& text : texts) {
    read_source(text, [&](std::string_view piece) {
      pending += piece;
      encode(tokenizer.last_cut(pending));
    });
    encode(pending.size());
    writer.add(std::array{tokenizer.end_of_document()});
    writer.end_document();
  }
  writer.commit();
  return open_binidx(prefix);
}

// The mapping keeps the tokens readable after their files are removed.
TokenFile tokenize_without_trace(Texts texts, const Tokenizer& tokenizer) {
  std::error_code error;
  const fs::path parent = fs::temp_directory_path(error);
  std::string folder = ((error ? "/tmp" : parent) / "rwkvtrain-XXXXXX").string();
  if (mkdtemp(folder.data()) == nullptr) throw WriteError("create the folder", folder, errno);
  const std::shared_ptr<void> remover(nullptr, [&](void*) { fs::remove_all(folder, error); });
  return write_tokens(texts, tokenizer, folder + "/text");
}

// Also removes what a process that was killed while writing left behind.
void remove_earlier_tokens(const fs::path& folder, const std::string& stem) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(stem)) fs::remove(entry, ignored);
  }
}

TokenFile tokenize_once(Texts texts, const Tokenizer& tokenizer, const CorpusOptions& options,
                        int64_t part) {
  const std::string stem = concat(options.key, "-text", part, "-");
  const std::string prefix =
      (options.text_folder / (stem + to_hex(hash_texts(texts, tokenizer)))).string();
  try {
    return open_binidx(prefix);
  } catch (const InputError&) {
    if (!options.may_change_text_folder) {
      if (options.log) options.log(concat("tokenizing ", name_of(texts), " for this start only"));
      return tokenize_without_trace(texts, tokenizer);
    }
    remove_earlier_tokens(options.text_folder, stem);  // they are of another text, or damaged
  }
  if (options.log) {
    options.log(concat("tokenizing ", name_of(texts), " into ", options.text_folder.string()));
  }
  create_folders(options.text_folder);
  return write_tokens(texts, tokenizer, prefix);
}

}  // namespace

std::unique_ptr<Tokenizer> open_tokenizer_for(const std::string& name, int64_t vocab_size) {
  std::unique_ptr<Tokenizer> tokenizer = open_tokenizer(name);
  if (vocab_size >= tokenizer->vocab_size()) return tokenizer;
  throw InputError("the tokenizer ", name, " has ", tokenizer->vocab_size(),
                   " ids, but model.vocab_size is ", vocab_size, "; raise it to at least ",
                   tokenizer->vocab_size(), ", or choose the model's own tokenizer");
}

TokenFile tokenize_texts(Texts texts, const CorpusOptions& options, int64_t part) {
  if (options.tokenizer.empty() && options.vocab_size != kByteVocabulary) {
    const char* setting = options.key.starts_with("--") ? "--tokenizer " : "data.tokenizer=";
    throw InputError(options.key, ": ", texts.front().name, " is text, and no tokenizer is known ",
                     "for a vocabulary of ", options.vocab_size, "; give token files from ",
                     "`rwkvtrain prepare`, or add ", setting, "VOCABULARY_FILE or ", setting,
                     "bytes");
  }
  const auto tokenizer = open_tokenizer_for(options.tokenizer.empty() ? "bytes" : options.tokenizer,
                                            options.vocab_size);
  if (options.log) log_doubts(texts, options);
  TokenFile file = options.text_folder.empty() ? tokenize_without_trace(texts, *tokenizer)
                                               : tokenize_once(texts, *tokenizer, options, part);
  file.name = name_of(texts);
  return file;
}

}  // namespace rwkvtrain
