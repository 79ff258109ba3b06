#include "data/tokenizer/word_splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>

#include "base/errors.h"
#include "base/utf8.h"

namespace rwkvtrain {
namespace {

// Unicode's white space. PCRE2's own \s also takes U+180E.
#define SPACE R"(\t-\r\x{85}\p{Z})"
constexpr std::string_view kPattern = R"('(?:[stmd]|re|ve|ll)| ?\p{L}++| ?\p{N}++| ?[^)" SPACE
                                      R"(\p{L}\p{N}]++|([)" SPACE "]+(?![^" SPACE "])|[" SPACE "])";
#undef SPACE

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

const pcre2_code* pattern() {
  static const std::shared_ptr<pcre2_code> code = [] {
    int error = 0;
    PCRE2_SIZE place = 0;
    pcre2_code* made = pcre2_compile(units(kPattern), kPattern.size(), PCRE2_UTF | PCRE2_ANCHORED,
                                     &error, &place, nullptr);
    require(made != nullptr, "PCRE2 lacks Unicode");
    pcre2_jit_compile(made, PCRE2_JIT_COMPLETE);  // where that fails, matching is only slower
    return std::shared_ptr<pcre2_code>(made, pcre2_code_free);
  }();
  return code.get();
}

}  // namespace

void split_into_words(std::string_view text,
                      const std::function<void(std::string_view word, bool is_space)>& take) {
  const std::shared_ptr<pcre2_match_data> match(
      pcre2_match_data_create_from_pattern(pattern(), nullptr), pcre2_match_data_free);
  while (!text.empty()) {
    const size_t valid = valid_utf8_length(text);
    for (size_t at = 0; at < valid;) {
      const int groups =
          pcre2_match(pattern(), units(text), valid, at, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
      require(groups > 0, "a character belongs to no word");
      const size_t end = pcre2_get_ovector_pointer(match.get())[1];
      take(text.substr(at, end - at), groups > 1);
      at = end;
    }
    if (valid == text.size()) return;
    take(text.substr(valid, 1), false);
    text.remove_prefix(valid + 1);
  }
}

}  // namespace rwkvtrain
