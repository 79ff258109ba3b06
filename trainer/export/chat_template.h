#pragma once

#include <string>

#include "trainer/load/chat_style.h"

namespace rwkvtrain {

// The chat format of data/chat/chat.h in Jinja, for transformers and llama.cpp. It starts with
// `bos_token`, and takes `tools`, `add_generation_prompt` and `thinking` as the releases' own does.
std::string chat_template(ChatStyle style);

}  // namespace rwkvtrain
