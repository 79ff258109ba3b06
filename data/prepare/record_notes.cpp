#include "data/prepare/record_notes.h"

#include "base/files.h"
#include "base/text.h"

namespace rwkvtrain {

void RecordNotes::add_unread(std::string_view field) {
  if (unread_fields.contains(field)) return;
  unread_fields.emplace(field);
  if (unread_fields.size() > kMaxUnreadFields) unread_fields.erase(--unread_fields.end());
}

void RecordNotes::add_all(const RecordNotes& other) {
  preference_records += other.preference_records;
  unwanted_records += other.unwanted_records;
  for (const std::string& field : other.unread_fields) add_unread(field);
}

std::vector<std::string> describe_notes(const RecordNotes& notes) {
  const auto records = [](int64_t count, const char* kind) {
    return formatted("{}{}{}", with_commas(count), kind, count == 1 ? " record" : " records");
  };
  std::vector<std::string> lines;
  if (notes.preference_records > 0) {
    lines.push_back(formatted(R"(took the chosen reply of {}; "rejected" is not used)",
                              records(notes.preference_records, " preference")));
  }
  if (notes.unwanted_records > 0) {
    lines.push_back(formatted("left out {} labelled false or marked as not to be trained on",
                              records(notes.unwanted_records, "")));
  }
  if (!notes.unread_fields.empty()) {
    std::string names;
    for (const std::string& name : notes.unread_fields) {
      names += formatted("{}{}", names.empty() ? "" : ", ", printable(name));
    }
    const bool is_full = notes.unread_fields.size() == RecordNotes::kMaxUnreadFields;
    lines.push_back(
        formatted("these fields were not read: {}{}", names, is_full ? ", and perhaps more" : ""));
  }
  return lines;
}

}  // namespace rwkvtrain
