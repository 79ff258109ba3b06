#pragma once

#include <functional>
#include <string_view>

namespace rwkvtrain {

// Splits all of the text into GPT-2's words: an English ending such as 's; a run of letters, of
// digits or of other signs, with one space before it; or white space. A byte that is not part of a
// UTF-8 character is a word of its own.
void split_into_words(std::string_view text,
                      const std::function<void(std::string_view word, bool is_space)>& take);

}  // namespace rwkvtrain
