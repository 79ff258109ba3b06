#include "data/corpus/sample.h"

#include <algorithm>
#include <string>

namespace rwkvtrain {
namespace {

constexpr char kSample[] =
#include "sample_text.inc"
    ;

// Every sixteenth piece is held out, so that validation sees each kind of text in the sample.
std::string part_of_sample(bool held_out) {
  constexpr size_t kPieceBytes = 2048;
  std::string part;
  std::string_view rest(kSample, sizeof(kSample) - 1);
  for (int piece = 1; !rest.empty(); ++piece) {
    const size_t length = std::min(rest.find('\n', kPieceBytes), rest.size() - 1) + 1;
    if ((piece % 16 == 0) == held_out) part += rest.substr(0, length);
    rest.remove_prefix(length);
  }
  return part;
}

}  // namespace

std::string_view sample_training_text() {
  static const std::string text = part_of_sample(false);
  return text;
}

std::string_view sample_validation_text() {
  static const std::string text = part_of_sample(true);
  return text;
}

}  // namespace rwkvtrain
