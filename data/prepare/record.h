#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "data/chat/chat.h"
#include "data/prepare/options.h"
#include "data/prepare/record_notes.h"

namespace rwkvtrain {

// What a JSON record holds: a chat if it has turns, or else a text. All of it is valid UTF-8.
struct Record {
  std::string_view text;
  std::vector<Turn> turns;
};

// Hands over each record in `json`: usually one, none for a blank line, and several where they were
// written without line breaks. What is not used goes into `notes`. A broken record goes to
// `reject`, with its offset in `json` and a message that goes on from "FILE line N " and ends with
// a remedy.
void read_records(std::string_view json, const PrepareOptions& options, RecordNotes& notes,
                  const std::function<void(const Record&)>& take,
                  const std::function<void(size_t, const std::string&)>& reject);

}  // namespace rwkvtrain
