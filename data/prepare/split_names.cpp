#include "data/prepare/split_names.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "data/prepare/file_kinds.h"

namespace rwkvtrain {

SplitName parse_split_name(const std::string& name) {
  static const std::map<std::string, Split> splits{
      {"train", Split::Train},      {"training", Split::Train}, {"validation", Split::Validation},
      {"valid", Split::Validation}, {"val", Split::Validation}, {"dev", Split::Validation},
      {"test", Split::Test},        {"testing", Split::Test},   {"eval", Split::Test},
      {"evaluation", Split::Test},  {"tests", Split::Test},     {"holdout", Split::Test},
      {"heldout", Split::Test}};
  std::string letters = lower_case_name(name);
  std::ranges::replace_if(
      letters, [](unsigned char byte) { return byte < 0x80 && (byte < 'a' || byte > 'z'); }, ' ');
  SplitName parsed;
  std::istringstream words(letters);
  for (std::string word; words >> word;) {
    // These say nothing of which data it is, as in test_data, valset and 00001-of-00004.
    for (const std::string_view filler : {"dataset", "data", "set", "split"}) {
      if (word.ends_with(filler)) word.erase(word.size() - filler.size());
    }
    if (word.empty() || word == "of" || is_data_extension("." + word)) continue;
    if (const auto found = splits.find(word); found != splits.end()) {
      parsed.split = found->second;
      parsed.ends_with_split = true;
    } else {
      parsed.family += word + " ";
      parsed.ends_with_split = false;
    }
  }
  parsed.is_bare = parsed.family.empty();
  return parsed;
}

}  // namespace rwkvtrain
