#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace rwkvtrain {

// The inner sizes of the low-rank projections in RWKV-7's time mix.
struct LowRankSizes {
  int64_t decay = 0;
  int64_t rate = 0;
  int64_t value = 0;
  int64_t gate = 0;

  bool operator==(const LowRankSizes&) const = default;
};

// The official trainer's sizes for a width.
LowRankSizes default_low_rank_sizes(int64_t width);

constexpr const char* kRwkv7Architecture = "rwkv7";
constexpr const char* kGpt2Architecture = "gpt2";

// The most tokens in one forward pass, so that kernels can number rows with 32 bits.
constexpr int64_t kMaxTokensInPass = int64_t{1} << 24;

// The shape of a model, with every default resolved.
struct ModelSpec {
  int64_t layers = 0;
  int64_t width = 0;
  int64_t head_size = 0;
  int64_t vocab_size = 0;
  int64_t ffn_width = 0;
  LowRankSizes low_rank;
  std::vector<std::string> mixers{"rwkv7"};       // a pattern, repeated over the layers
  std::map<std::string, int64_t> mixer_sizes;     // the sizes of the mixers in use, by size_key
  std::string architecture = kRwkv7Architecture;  // the name of an Architecture
  int64_t positions = 0;  // learned positions, which limit the context; 0 if there are none

  bool operator==(const ModelSpec&) const = default;

  int64_t heads() const { return width / head_size; }
  const std::string& mixer(int64_t layer) const { return mixers[layer % mixers.size()]; }
  bool uses(const std::string& mixer) const;
  int64_t mixer_size(const std::string& mixer, const std::string& key) const;
  // The shortest pattern that gives every layer the same mixer as `mixers` does.
  std::vector<std::string> shortest_pattern() const;

  // Whether this is the official RWKV-7, which other programs and their formats know.
  bool is_plain_rwkv7() const;
};

// The config key of one of a mixer's sizes, such as model.gdn2.key_heads.
std::string size_key(const std::string& mixer, const std::string& key);

// Throws an InputError, which names `key`, for a context that is longer than the model's positions.
void check_context(const ModelSpec& spec, int64_t context, const std::string& key);

}  // namespace rwkvtrain
