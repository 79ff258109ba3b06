#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The chat format of the released RWKV models. `prepare`, `generate` and training samples call
// these functions, and the exported Jinja template is assembled from these constants.

namespace rwkvtrain {

enum class Role { System, User, Assistant, Tool };

struct ToolCall {
  std::string name;       // as JSON, so with its quotation marks
  std::string arguments;  // as JSON
};

struct Turn {
  Role role;
  std::string text;
  // The rest apply only to a reply.
  bool learned = true;  // whether it counts in the loss
  std::string reasoning;
  std::vector<ToolCall> calls;
};

// A turn is its label, a space, its text and a blank line.
constexpr std::string_view kSystemLabel = "System:";
constexpr std::string_view kUserLabel = "User:";
constexpr std::string_view kAssistantLabel = "Assistant:";
constexpr std::string_view kBlankLine = "\n\n";

constexpr std::string_view kThinkOpen = "<think>";
constexpr std::string_view kThinkClose = "</think>\n";

constexpr std::string_view kToolsOpen = "Tools:\n";
// The releases' own template ends a tool list with these words, so they are part of the format.
constexpr std::string_view kToolsClose =
    "\nWhen using a tool, return only a compact JSON function call in a ```json block, like "
    R"({"name":"calculator","arguments":{"expression":"2+2"}}. The `name` field must be )"
    "top-level, never inside `arguments`. Do not copy the tool schema into arguments. Otherwise "
    "answer normally.";
constexpr std::string_view kCallOpen = " ```json\n{\"name\": ";
constexpr std::string_view kCallArguments = ", \"arguments\": ";
constexpr std::string_view kCallClose = "}\n```";
constexpr std::string_view kToolResultOpen = "Function output:\n";

// GPT-2's tokenizer and the exported ones read this text as the end-of-document token.
constexpr std::string_view kEndOfDocumentText = "<|endoftext|>";

// Text inside a turn that would end the turn gets one space, and so loses no character.
struct ChatEscape {
  std::string_view from;
  std::string_view to;
};
constexpr std::array<ChatEscape, 7> kChatEscapes{{
    {"\n\nUser:", "\n\n User:"},
    {"\n\nAssistant:", "\n\n Assistant:"},
    {"\n\nSystem:", "\n\n System:"},
    {"\n\r\nUser:", "\n\r\n User:"},
    {"\n\r\nAssistant:", "\n\r\n Assistant:"},
    {"\n\r\nSystem:", "\n\r\n System:"},
    {kEndOfDocumentText, "<|endoftext |>"},
}};

constexpr std::string_view kChatBlanks = " \t\r\n";
std::string_view trim_blanks(std::string_view text);

// Lists the tools, given as JSON, at the end of the opening system turn, which it adds if need be.
void add_tool_list(std::vector<Turn>& turns, std::string_view tools);

// A reply with the blank line and the label that end it, or the text between two of those.
struct ChatPart {
  std::string text;
  bool learned = false;
};

// Every part but the last ends with a label. A token ends there too, so the parts can be encoded
// one by one, and a prompt has the same tokens in training as in use.
std::vector<ChatPart> lay_out_chat(std::span<const Turn> turns);

// The turns and then "Assistant:". The space after that belongs to the reply's first token.
std::string prompt_for_reply(std::span<const Turn> turns);

// The texts that end a reply: a blank line and a label. The end-of-document token also does.
std::vector<std::string> reply_endings();

}  // namespace rwkvtrain
