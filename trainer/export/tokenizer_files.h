#pragma once

#include <map>
#include <string>

#include "data/tokenizer/tokenizer.h"
#include "model/spec.h"
#include "trainer/load/chat_style.h"

namespace rwkvtrain {

// The files, by name, with which transformers gives our tokens and chat format, and ends a reply.
// They need no code of their own, so it asks for no trust_remote_code.
std::map<std::string, std::string> tokenizer_files(const Tokenizer& tokenizer,
                                                   const ModelSpec& spec, ChatStyle chat_style);

}  // namespace rwkvtrain
