#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/random.h"

namespace rwkvtrain {

struct PickerSettings {
  double temperature = 1;  // 0 takes the likeliest token
  double top_p = 0.9;      // only the likeliest tokens that together reach this probability
  // Taken off the logit of a token that was picked before: once, and for each time.
  double presence_penalty = 0;
  double frequency_penalty = 0;
  double penalty_decay = 0.996;  // what each later token leaves of a time
};

// Draws the next token from a model's logits, in a few passes over them and with no sort.
class TokenPicker {
 public:
  TokenPicker(const PickerSettings& settings, Random random)
      : settings_(settings), random_(random) {}

  // A NaN counts as minus infinity. Returns nothing if no logit is above that.
  std::optional<int32_t> pick(std::span<const float> logits);

  // Lifts the penalties.
  void forget() { picked_.clear(); }

 private:
  struct Picked {
    int32_t token;
    double times;
  };

  int32_t draw_from_nucleus();
  // These two see only the tokens whose weight is above `cutoff`.
  double sum_blocks(float cutoff);
  int32_t draw(float cutoff, double mass);
  void remember(int32_t token);

  PickerSettings settings_;
  Random random_;
  std::vector<Picked> picked_;
  std::vector<float> weights_;  // the logits, and then their exponentials
  std::vector<float> block_sums_;
};

}  // namespace rwkvtrain
