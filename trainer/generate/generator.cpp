#include "trainer/generate/generator.h"

#include <algorithm>
#include <utility>

#include "data/utf8.h"
#include "model/core/errors.h"
#include "trainer/stopwatch.h"

namespace rwkvtrain {
namespace {

// A long prompt is read in pieces, so that it can be stopped between them.
constexpr size_t kPromptPiece = 1024;

}  // namespace

void Generator::queue(std::string_view text) {
  std::vector<uint16_t> ids;
  tokenizer_.encode(text, ids);
  queued_.insert(queued_.end(), ids.begin(), ids.end());
}

Generator::Ending Generator::run(int64_t max_tokens, const Reader& read) {
  if (const int64_t length = tokens_read() + std::ssize(queued_); length > room_) {
    throw InputError(tokens_read() > 0 ? "the conversation" : "the prompt", " has ",
                     with_commas(length), " tokens, but the model has learned only ",
                     with_commas(room_), " positions; shorten it");
  }
  picker_.forget();
  Stopwatch watch;
  std::span<const float> logits;
  for (std::span<const int32_t> prompt = queued_; !prompt.empty();) {
    if (const std::optional<Ending> ending = read({})) return *ending;
    const size_t count = std::min(prompt.size(), kPromptPiece);
    logits = model_(prompt.first(count));
    prompt = prompt.subspan(count);
    prefill_.tokens += static_cast<int64_t>(count);
    prefill_.seconds += watch.restart();
  }
  for (int64_t picked = 1;; ++picked) {
    queued_.clear();
    const std::optional<int32_t> token = picker_.pick(logits);
    if (!token) return Ending::Diverged;
    if (*token == tokenizer_.end_of_document()) return Ending::Natural;
    queued_.push_back(*token);
    if (const std::optional<Ending> ending = read(tokenizer_.token_bytes(*token))) return *ending;
    if (picked >= max_tokens) return Ending::Limit;
    if (tokens_read() == room_) return Ending::LastPosition;
    logits = model_(queued_);
    ++decoding_.tokens;
    decoding_.seconds += watch.restart();
  }
}

Generator::Ending Generator::complete(std::string_view prompt, int64_t max_tokens,
                                      const Sink& sink) {
  queue(prompt);
  if (queued_.empty()) queued_.push_back(tokenizer_.end_of_document());
  Utf8Stream text;
  const Ending ending = run(max_tokens, [&](std::string_view bytes) {
    return sink(text.add(bytes)) ? std::nullopt : std::optional(Ending::Stopped);
  });
  sink(text.finish());
  return ending;
}

Generator::Ending Generator::reply(std::span<const Turn> turns, int64_t max_tokens,
                                   const Sink& sink) {
  queue(prompt_for_reply(turns));
  Utf8Stream text;
  std::string held;  // a line break that may be the start of the terminator
  bool begun = false;
  bool terminated = false;
  const Ending ending = run(max_tokens, [&](std::string_view bytes) -> std::optional<Ending> {
    std::string fresh = std::exchange(held, {}).append(bytes);
    if (const size_t end = fresh.find(kBlankLine); end != std::string::npos) {
      terminated = true;
      // The model must not read what its last token has beyond the terminator.
      if (const size_t excess = fresh.size() - end - kBlankLine.size(); excess > 0) {
        queued_.clear();
        queue(bytes.substr(0, bytes.size() - excess));
      }
      fresh.erase(end);
    } else if (fresh.ends_with(kBlankLine.front())) {
      held.push_back(fresh.back());
      fresh.pop_back();
    }
    if (!bytes.empty() && !std::exchange(begun, true) && fresh.starts_with(' ')) fresh.erase(0, 1);
    if (!sink(text.add(fresh))) return Ending::Stopped;
    return terminated ? std::optional(Ending::Natural) : std::nullopt;
  });
  if (!terminated) queue(kBlankLine.substr(held.size()));
  sink(text.finish());
  return ending;
}

}  // namespace rwkvtrain
