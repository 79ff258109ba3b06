#include "model/architecture/architecture.h"

#include <cmath>

#include "base/errors.h"
#include "base/files.h"

namespace rwkvtrain {
namespace {

Architecture rwkv7_architecture() {
  return {
      .name = kRwkv7Architecture,
      .title = "RWKV-7",
      .released_vocabulary = "rwkv_vocab_v20230424.txt",
      .export_format = ".safetensors",
      .default_vocab_size = 65536,
      .default_mixer = "rwkv7",
      .allows_other_mixers = true,
      .allows_grouped_heads = true,
      .position_encoding = PositionEncoding::Rotary,
      .normalizes_embedding = true,
      .feed_forward = FeedForward::ChannelMix,
      .l2_wrap = 1e-4,
      .starts_texts = true,
      .embedding_start = [](const ModelSpec&) { return Initializer::uniform(1e-4); },
      // Attention's scores then start with a variance of 1.
      .input_start =
          [](const ModelSpec& spec) { return Initializer::normal(1 / std::sqrt(spec.width)); },
      // Attention then starts as the identity, as RWKV-7's own layers do.
      .output_start = [](const ModelSpec&) { return Initializer::constant(0); },
  };
}

Architecture gpt2_architecture() {
  static constexpr double kDeviation = 0.02;
  const auto normal = [](const ModelSpec&) { return Initializer::normal(kDeviation); };
  return {
      .name = kGpt2Architecture,
      .title = "GPT-2",
      .released_vocabulary = "their tokenizer.json",
      .export_format = "Hugging Face folder",
      .default_vocab_size = 50257,
      .default_positions = 1024,
      .default_mixer = "attention",
      .position_encoding = PositionEncoding::Learned,
      .feed_forward = FeedForward::Mlp,
      .has_biases = true,
      .ties_head = true,
      .embedding_start = normal,
      .input_start = normal,
      // The variance of the residual stream then does not grow with the depth.
      .output_start =
          [](const ModelSpec& spec) {
            return Initializer::normal(kDeviation / std::sqrt(2 * spec.layers));
          },
  };
}

}  // namespace

const std::vector<Architecture>& all_architectures() {
  static const std::vector<Architecture> architectures{rwkv7_architecture(), gpt2_architecture()};
  return architectures;
}

const Architecture& find_architecture(const std::string& name) {
  std::string known;
  for (const Architecture& architecture : all_architectures()) {
    if (architecture.name == name) return architecture;
    known += (known.empty() ? "" : " or ") + architecture.name;
  }
  throw InputError("model.architecture is {}; choose {}", printable(name), known);
}

}  // namespace rwkvtrain
