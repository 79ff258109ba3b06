#pragma once

#include <functional>
#include <limits>
#include <optional>

#include "data/chat/chat.h"
#include "data/tokenizer/tokenizer.h"
#include "trainer/generate/token_picker.h"
#include "trainer/load/chat_style.h"

namespace rwkvtrain {

class Decoder;

// Tokens that went through the model, and the time that took.
struct Pace {
  int64_t tokens = 0;
  double seconds = 0;

  double tokens_per_second() const { return static_cast<double>(tokens) / seconds; }
};

struct PromptSettings {
  // Whether a text to continue follows the end-of-document token. A chat and an empty prompt always
  // do.
  bool starts_document = true;
  ChatStyle style = ChatStyle::Unknown;
  bool think = false;
  std::vector<std::string> stops;  // texts that end the output and are left out of it; none empty
};

// The tokens that a model reads before it continues a text, or before it replies to a first turn.
std::vector<int32_t> tokens_of_prompt(const Tokenizer& tokenizer, const PromptSettings& settings,
                                      std::string_view text);
std::vector<int32_t> tokens_of_prompt(const Tokenizer& tokenizer, const PromptSettings& settings,
                                      std::span<const Turn> turns);

// Writes one text, or the replies of one chat, with a model that has read nothing yet.
class Generator {
 public:
  // The parts of a Decoder that this needs.
  struct Model {
    std::function<std::span<const float>(std::span<const int32_t>)> feed;
    std::function<std::function<void()>()> save;
    int64_t room = std::numeric_limits<int64_t>::max();  // a longer prompt is an InputError
  };
  static Model model_of(Decoder& decoder);

  // Gets whole UTF-8 characters after each token, and so sometimes none. False stops the text.
  using Sink = std::function<bool(std::string_view)>;

  enum class Ending {
    Natural,  // the end of the document or of the reply, or a stop text
    Limit,
    LastPosition,  // of a model that has learned only so many
    Stopped,       // by the sink
    Diverged,      // no logit was a number
  };

  Generator(Model model, const Tokenizer& tokenizer, TokenPicker picker, PromptSettings settings)
      : model_(std::move(model)),
        tokenizer_(tokenizer),
        picker_(std::move(picker)),
        settings_(std::move(settings)) {}

  Ending complete(std::string_view prompt, int64_t max_tokens, const Sink& sink);
  // The reply to these turns, which follow those of earlier calls and their replies. It has no
  // blanks at its ends.
  Ending reply(std::span<const Turn> turns, int64_t max_tokens, const Sink& sink);

  const Pace& prefill() const { return prefill_; }
  const Pace& decoding() const { return decoding_; }

 private:
  // Is given each token's bytes, and may end the text.
  using Reader = std::function<std::optional<Ending>(std::string_view)>;

  void require_room(int64_t tokens) const;
  bool read_prompt(std::span<const int32_t> tokens, const Sink& sink);
  Ending write(int64_t max_tokens, const Reader& read);

  Model model_;
  const Tokenizer& tokenizer_;
  TokenPicker picker_;
  PromptSettings settings_;
  int64_t position_ = 0;           // the number of tokens in the model's state
  std::span<const float> logits_;  // of the next token
  std::function<void()> rewind_;   // to just after the last "Assistant:"; empty before the first
  std::string last_reply_;
  Pace prefill_;
  Pace decoding_;
};

}  // namespace rwkvtrain
