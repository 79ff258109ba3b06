#include "model/architecture/model_spec.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"

namespace rwkvtrain {

LowRankSizes default_low_rank_sizes(int64_t width) {
  const auto rank = [&](double factor) {
    // lrint rounds halves to even, as the official trainer's Python does.
    return std::max<int64_t>(32, 32 * std::lrint(factor * std::sqrt(width) / 32));
  };
  return {.decay = rank(2.5), .rate = rank(2.5), .value = rank(1.7), .gate = rank(5)};
}

bool ModelSpec::uses(const std::string& mixer) const {
  const auto end = mixers.begin() + std::clamp<int64_t>(layers, 0, std::ssize(mixers));
  return std::find(mixers.begin(), end, mixer) != end;
}

int64_t ModelSpec::mixer_size(const std::string& mixer, const std::string& key) const {
  const auto found = mixer_sizes.find(size_key(mixer, key));
  require(found != mixer_sizes.end(), "a mixer's size is not resolved");
  return found->second;
}

std::vector<std::string> ModelSpec::shortest_pattern() const {
  std::vector<std::string> pattern;
  for (bool repeats = false; !repeats;) {
    pattern.push_back(mixer(std::ssize(pattern)));
    repeats = true;
    for (int64_t layer = 0; repeats && layer < layers; ++layer) {
      repeats = mixer(layer) == pattern[layer % pattern.size()];
    }
  }
  return pattern;
}

bool ModelSpec::is_plain_rwkv7() const {
  return architecture == kRwkv7Architecture &&
         shortest_pattern() == std::vector<std::string>{"rwkv7"};
}

std::string size_key(const std::string& mixer, const std::string& key) {
  return formatted("model.{}.{}", mixer, key);
}

void check_context(const ModelSpec& spec, int64_t context, const std::string& key) {
  if (spec.positions == 0 || context <= spec.positions) return;
  throw InputError(
      "{} is {}, but the model has learned only {} positions (model.positions); choose at most "
      "that",
      key, with_commas(context), with_commas(spec.positions));
}

}  // namespace rwkvtrain
