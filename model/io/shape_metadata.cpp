#include "model/io/shape_metadata.h"

#include <charconv>
#include <sstream>

#include "base/errors.h"
#include "base/files.h"
#include "model/mixers/registry.h"

namespace rwkvtrain {
namespace {

constexpr const char* kMixersKey = "model.mixers";
constexpr const char* kArchitectureKey = "model.architecture";
constexpr const char* kPositionsKey = "model.positions";

std::map<std::string, int64_t*> common_sizes(ModelSpec& spec) {
  return {{"model.layers", &spec.layers},
          {"model.width", &spec.width},
          {"model.head_size", &spec.head_size},
          {"model.vocab_size", &spec.vocab_size},
          {"model.ffn_width", &spec.ffn_width},
          {"model.ranks.decay", &spec.low_rank.decay},
          {"model.ranks.rate", &spec.low_rank.rate},
          {"model.ranks.value", &spec.low_rank.value},
          {"model.ranks.gate", &spec.low_rank.gate}};
}

int64_t stated_size(const TensorFile& file, const std::string& key) {
  const auto found = file.metadata.find(key);
  const std::string text = found == file.metadata.end() ? "" : found->second;
  int64_t size = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, size);
  if (error == std::errc() && stop == end) return size;
  throw InputError("{}: {} in its metadata is {}; use the file as rwkvtrain wrote it",
                   file.path.string(), key,
                   text.empty() ? "missing" : "'" + printable(text) + "', not a whole number");
}

}  // namespace

Metadata model_metadata(const ModelSpec& spec) {
  Metadata metadata{{"format", "pt"}};
  if (spec.is_plain_rwkv7()) return metadata;
  ModelSpec copy = spec;
  for (const auto& [key, size] : common_sizes(copy)) metadata[key] = std::to_string(*size);
  for (const auto& [key, size] : spec.mixer_sizes) metadata[key] = std::to_string(size);
  if (spec.architecture != kRwkv7Architecture) {
    metadata[kArchitectureKey] = spec.architecture;
    metadata[kPositionsKey] = std::to_string(spec.positions);
  }
  std::string& pattern = metadata[kMixersKey];
  for (const std::string& name : spec.mixers) pattern += (pattern.empty() ? "" : ",") + name;
  return metadata;
}

std::optional<ModelSpec> stated_spec(const TensorFile& file) {
  const auto pattern = file.metadata.find(kMixersKey);
  if (pattern == file.metadata.end()) return {};
  ModelSpec spec{.mixers = {}};
  for (const auto& [key, size] : common_sizes(spec)) *size = stated_size(file, key);
  if (file.metadata.contains(kArchitectureKey)) {
    spec.architecture = file.metadata.at(kArchitectureKey);
    spec.positions = stated_size(file, kPositionsKey);
  }
  std::istringstream names(pattern->second);
  for (std::string name; std::getline(names, name, ',');) spec.mixers.push_back(name);
  for (const Mixer& mixer : all_mixers()) {
    if (!spec.uses(mixer.name)) continue;
    for (const Mixer::Size& size : mixer.sizes) {
      spec.mixer_sizes[mixer.full_key(size)] = stated_size(file, mixer.full_key(size));
    }
  }
  return spec;
}

}  // namespace rwkvtrain
