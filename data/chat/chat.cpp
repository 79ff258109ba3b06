#include "data/chat/chat.h"

#include <algorithm>

namespace rwkvtrain {
namespace {

std::string_view label_of(Role role) {
  if (role == Role::System) return kSystemLabel;
  return role == Role::Assistant ? kAssistantLabel : kUserLabel;
}

std::string without_blank_lines(std::string_view text) {
  std::string folded;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (trim_blanks(line).empty()) continue;
    if (line.ends_with('\r')) line.remove_suffix(1);
    folded.append(folded.empty() ? "" : "\n").append(line);
  }
  return folded;
}

std::string with_escapes(std::string text) {
  for (const auto& [from, to] : kChatEscapes) {
    std::string escaped;
    size_t copied = 0;
    for (size_t at = 0; (at = text.find(from, copied)) != text.npos; copied = at + from.size()) {
      escaped.append(text, copied, at - copied).append(to);
    }
    if (copied > 0) text = escaped.append(text, copied);
  }
  return text;
}

std::string body_of_reply(const Turn& reply) {
  std::string text(trim_blanks(reply.text));
  const std::string_view reasoning = trim_blanks(reply.reasoning);
  // Some data sets have the reasoning both in its own field and in the text.
  const bool repeated = text.starts_with(kThinkOpen) && text.find(reasoning) != text.npos;
  if (!reasoning.empty() && !repeated) {
    text = trim_blanks(std::string(kThinkOpen).append(reasoning).append(kThinkClose).append(text));
  }
  std::string body = text.empty() ? "" : " " + text;
  for (const auto& [name, arguments] : reply.calls) {
    body.append(body.empty() ? "" : "\n").append(kCallOpen).append(name);
    body.append(kCallArguments).append(arguments).append(kCallClose);
  }
  return body;
}

// What stands between a turn's label and its blank line.
std::string body_of(const Turn& turn) {
  if (turn.role == Role::Assistant) return with_escapes(body_of_reply(turn));
  std::string text(turn.role == Role::Tool ? kToolResultOpen : "");
  text = without_blank_lines(text.append(trim_blanks(turn.text)));
  return text.empty() ? "" : with_escapes(" " + text);
}

}  // namespace

std::string_view trim_blanks(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kChatBlanks)));
  return text.substr(0, text.find_last_not_of(kChatBlanks) + 1);
}

void add_tool_list(std::vector<Turn>& turns, std::string_view tools) {
  if (turns.empty() || turns[0].role != Role::System) turns.insert(turns.begin(), {Role::System});
  std::string& text = turns[0].text;
  text = std::string(trim_blanks(text));
  text.append("\n").append(kToolsOpen).append(tools).append(kToolsClose);
}

std::vector<ChatPart> lay_out_chat(std::span<const Turn> turns) {
  std::vector<ChatPart> parts(1);
  bool after_reply = false;
  for (const Turn& turn : turns) {
    const std::string body = body_of(turn);
    if (turn.role == Role::System && body.empty()) continue;
    const bool is_reply = turn.role == Role::Assistant;
    parts.back().text += label_of(turn.role);
    if (is_reply || after_reply) parts.push_back({"", is_reply && turn.learned});
    parts.back().text.append(body).append(kBlankLine);
    after_reply = is_reply;
  }
  return parts;
}

std::string prompt_for_reply(std::span<const Turn> turns) {
  std::string prompt;
  for (const ChatPart& part : lay_out_chat(turns)) prompt += part.text;
  return prompt.append(kAssistantLabel);
}

std::vector<std::string> reply_endings() {
  const auto ending = [](std::string_view label) { return std::string(kBlankLine).append(label); };
  return {ending(kUserLabel), ending(kAssistantLabel), ending(kSystemLabel)};
}

}  // namespace rwkvtrain
