#include <optional>

#include "base/files.h"
#include "data/tokenizer/tokenizer_json.h"
#include "data/tokenizer/vocabulary.h"

// RWKV's releases write the World vocabulary as a WordPiece model. With no prefix on continuing
// pieces, and the whole text taken as one word of bytes, WordPiece is the same greedy longest
// match.

namespace rwkvtrain::tokenizer_json {
namespace {

// WordPiece turns a longer word into one unknown token. The releases set the limit to 2^31 - 1.
constexpr uint64_t kLeastWordLimit = 1 << 20;

// Why the tokenizer would encode text differently from the World tokenizer. Empty if it would not.
std::string difference_from_world(const Json& json) {
  if (!at(json, "/normalizer").IsNull()) return "it has a normalizer";
  if (text_of(at(json, "/pre_tokenizer/type")) != "ByteLevel") {
    return "pre_tokenizer.type is not ByteLevel";
  }
  if (at(json, "/pre_tokenizer/add_prefix_space").IsTrue()) return "add_prefix_space is true";
  if (!at(json, "/pre_tokenizer/use_regex").IsFalse()) return "use_regex is not false";
  const Json& prefix = at(json, "/model/continuing_subword_prefix");
  if (!prefix.IsString() || !text_of(prefix).empty()) {
    return "continuing_subword_prefix is not empty";
  }
  const Json& word_limit = at(json, "/model/max_input_chars_per_word");
  if (!word_limit.IsUint64() || word_limit.GetUint64() < kLeastWordLimit) {
    return "max_input_chars_per_word is too low for a whole document";
  }
  if (const Json& added = at(json, "/added_tokens"); added.IsArray()) {
    for (const Json& token : added.GetArray()) {
      const Json& id = at(token, "/id");
      if (id.IsUint() && id.GetUint() == 0) continue;
      return formatted("it has the added token '{}'", printable(text_of(at(token, "/content"))));
    }
  }
  if (!at(json, "/model/vocab").IsObject()) return "it has no model.vocab";
  return "";
}

}  // namespace

bool is_wordpiece(const Json& json) { return text_of(at(json, "/model/type")) == "WordPiece"; }

std::vector<std::string> world_tokens_of(const Json& json, const std::string& name) {
  if (const std::string difference = difference_from_world(json); !difference.empty()) {
    throw InputError(
        "{} is a WordPiece tokenizer that does not work as RWKV's World tokenizer does: {}; give "
        "the tokenizer.json of an RWKV release, or a World vocabulary such as {}",
        name, difference, kWorldVocabularyFile);
  }
  std::vector<std::string> tokens;
  for (const auto& entry : at(json, "/model/vocab").GetObject()) {
    const std::string_view spelled = text_of(entry.name);
    const auto refuse = [&](const char* fault) {
      throw InputError("{} has the token '{}', {}{}", name, printable(spelled), fault, kCopyAgain);
    };
    // Unused ids are filled with private-use characters. Those spell no bytes, so they never match.
    std::optional<std::string> bytes = unspell(spelled);
    if (!bytes) continue;
    if (!entry.value.IsUint() || entry.value.GetUint() > UINT16_MAX) {
      refuse("whose id is not an integer from 0 to 65535");
    }
    const size_t id = entry.value.GetUint();
    if (id == 0) {
      if (spelled != kEndOfText) refuse("whose id, 0, is reserved for <|endoftext|>");
      continue;
    }
    if (bytes->empty() || bytes->size() > kMaxTokenBytes) refuse("whose length is not 1 to 1024");
    if (id >= tokens.size()) tokens.resize(id + 1);
    if (!tokens[id].empty()) refuse("whose id belongs to another token too");
    tokens[id] = std::move(*bytes);
  }
  require_every_byte(tokens, name, kCopyAgain);
  return tokens;
}

}  // namespace rwkvtrain::tokenizer_json
