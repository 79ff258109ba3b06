#include "trainer/export/chat_template.h"

#include <utility>

#include "base/text.h"
#include "data/chat/chat.h"

namespace rwkvtrain {
namespace {

// Each step mirrors one in data/chat/chat.cpp. It keeps to what llama.cpp's Jinja engine also runs.
constexpr const char* kTemplateBody = R"jinja(
{%- macro text_of(content) -%}
  {%- if content is string -%}
    {{- content -}}
  {%- elif content -%}
    {%- for part in content -%}
      {%- if part['text'] is not string -%}
        {{- raise_exception('This model reads only text') -}}
      {%- endif -%}
      {{- part['text'] ~ ('' if loop.last else '\n') -}}
    {%- endfor -%}
  {%- endif -%}
{%- endmacro -%}

{%- macro without_blank_lines(text) -%}
  {%- for line in text.strip(blanks).replace('\r\n', '\n').split('\n') -%}
    {%- if line.strip(blanks) -%}
      {{- (' ' if loop.first else '\n') ~ line -}}
    {%- endif -%}
  {%- endfor -%}
{%- endmacro -%}

{%- macro turn(label, body) -%}
  {%- set escaped = namespace(text=body) -%}
  {%- for escape in escapes -%}
    {%- set escaped.text = escaped.text.replace(escape[0], escape[1]) -%}
  {%- endfor -%}
  {{- label ~ escaped.text ~ blank_line -}}
{%- endmacro -%}

{%- macro reply(text, reasoning, calls) -%}
  {%- if reasoning and not (text.startswith(think_open) and reasoning in text) -%}
    {{- ' ' ~ (think_open ~ reasoning ~ think_close ~ text).strip(blanks) -}}
  {%- elif text -%}
    {{- ' ' ~ text -}}
  {%- endif -%}
  {%- for each in calls -%}
    {%- set function = each['function'] or each -%}
    {%- set arguments = function['arguments'] or {} -%}
    {{- '\n' if text or reasoning or not loop.first else '' -}}
    {{- call_open ~ (function['name'] | tojson) ~ call_arguments -}}
    {{- (arguments if arguments is string else (arguments | tojson)) ~ call_close -}}
  {%- endfor -%}
{%- endmacro -%}

{{- bos_token -}}
{%- set tool_list = '\n' ~ tools_open ~ (tools | tojson) ~ tools_close if tools else '' -%}
{%- for message in messages -%}
  {%- set text = text_of(message['content']).strip(blanks) -%}
  {%- set is_system = message['role'] in ['system', 'developer'] -%}
  {%- set system = (text if is_system else '') ~ (tool_list if loop.first else '') -%}
  {%- if system -%}
    {{- turn(system_label, without_blank_lines(system)) -}}
  {%- endif -%}
  {%- if message['role'] == 'user' -%}
    {{- turn(user_label, without_blank_lines(text)) -}}
  {%- elif message['role'] == 'tool' -%}
    {{- turn(user_label, without_blank_lines(tool_result_open ~ text)) -}}
  {%- elif message['role'] == 'assistant' -%}
    {%- set reasoning = message['reasoning_content'] or message['reasoning'] or '' -%}
    {{- turn(assistant_label, reply(text, reasoning.strip(blanks), message['tool_calls'] or [])) -}}
  {%- elif not is_system -%}
    {{- raise_exception('The roles are system, user, assistant and tool') -}}
  {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- assistant_label ~ (thinking_opening if thinking else plain_opening) -}}
{%- endif -%}
)jinja";

std::string jinja_literal(std::string_view text) {
  constexpr std::string_view kSpecial = "\\'\t\n\r";
  std::string literal = "'";
  for (const char letter : text) {
    const size_t at = kSpecial.find(letter);
    literal += at == kSpecial.npos ? std::string{letter} : std::string{'\\', "\\'tnr"[at]};
  }
  return literal + "'";
}

}  // namespace

std::string chat_template(ChatStyle style) {
  const std::pair<const char*, std::string_view> constants[] = {
      {"system_label", kSystemLabel},
      {"user_label", kUserLabel},
      {"assistant_label", kAssistantLabel},
      {"blank_line", kBlankLine},
      {"blanks", kChatBlanks},
      {"think_open", kThinkOpen},
      {"think_close", kThinkClose},
      {"tools_open", kToolsOpen},
      {"tools_close", kToolsClose},
      {"call_open", kCallOpen},
      {"call_arguments", kCallArguments},
      {"call_close", kCallClose},
      {"tool_result_open", kToolResultOpen},
      {"plain_opening", reply_opening(style, false)},
      {"thinking_opening", reply_opening(style, style != ChatStyle::World)},
  };
  // Where llama.cpp runs no Jinja, this comment makes it take its own template of that name.
  std::string text = "{# rwkv-world #}\n";
  for (const auto& [name, value] : constants) {
    text += formatted("{{%- set {} = {} -%}}\n", name, jinja_literal(value));
  }
  const char* separator = "{%- set escapes = [";
  for (const auto& [from, to] : kChatEscapes) {
    text += formatted("{}[{}, {}]", std::exchange(separator, ", "), jinja_literal(from),
                      jinja_literal(to));
  }
  return text + "] -%}\n" + kTemplateBody;
}

}  // namespace rwkvtrain
