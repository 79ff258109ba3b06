#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace rwkvtrain {

// Counts the parts of valid records that are not trained on, for `prepare` to report.
struct RecordNotes {
  static constexpr size_t kMaxUnreadFields = 30;

  int64_t preference_records = 0;  // their rejected replies are not used
  int64_t unwanted_records = 0;    // left out: labelled false, or with every reply switched off
  std::set<std::string, std::less<>> unread_fields;  // the first in sorted order, if there are many

  void add_unread(std::string_view field);
  void add_all(const RecordNotes& other);
};

// Lines for a log, one for each kind of thing that was not used.
std::vector<std::string> describe_notes(const RecordNotes& notes);

}  // namespace rwkvtrain
