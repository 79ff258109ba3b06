#include "model/spec.h"

#include <utility>

#include "base/errors.h"
#include "model/architecture/architecture.h"
#include "model/mixers/registry.h"
#include "model/ops/wkv7.h"

namespace rwkvtrain {
namespace {

void check_range(const std::string& key, int64_t value, int64_t lowest, int64_t highest) {
  if (value >= lowest && value <= highest) return;
  throw InputError("{} is {}; choose a value from {} to {}", key, value, lowest,
                   with_commas(highest));
}

void validate_pattern(const ModelSpec& spec) {
  if (spec.mixers.empty()) throw InputError("model.mixers is empty; write [rwkv7]");
  for (const std::string& name : spec.mixers) find_mixer(name);
}

void validate_sizes(const ModelSpec& spec, const Mixer& mixer) {
  for (const Mixer::Size& size : mixer.sizes) {
    check_range(mixer.full_key(size), spec.mixer_size(mixer.name, size.key), 1, size.highest);
  }
  if (mixer.validate) mixer.validate(spec);
}

void validate_architecture(const ModelSpec& spec) {
  const Architecture& architecture = find_architecture(spec.architecture);
  if (architecture.position_encoding == PositionEncoding::Learned) {
    check_range("model.positions", spec.positions, 1, 1 << 24);
  } else if (spec.positions != 0) {
    throw InputError(
        "model.positions is {}, but only model.architecture gpt2 learns positions; leave it out, "
        "and give the length as data.context",
        spec.positions);
  }
  if (architecture.allows_other_mixers) return;
  if (spec.shortest_pattern() == std::vector{architecture.default_mixer}) return;
  throw InputError(
      "model.architecture is {}, whose every layer is {}; leave out model.mixers, or set "
      "model.architecture to rwkv7, which takes any pattern",
      architecture.name, architecture.default_mixer);
}

// "; mixers [rwkv7, gdn2]; gdn2 with key_heads 12, ..."
std::string describe_mixers(const ModelSpec& spec) {
  std::string text;
  for (const std::string& name : spec.mixers) text += (text.empty() ? "; mixers [" : ", ") + name;
  text += "]";
  for (const Mixer& mixer : all_mixers()) {
    if (!spec.uses(mixer.name)) continue;
    for (const Mixer::Size& size : mixer.sizes) {
      text +=
          formatted("{}{} {}", &size == mixer.sizes.data() ? "; " + mixer.name + " with " : ", ",
                    size.key, spec.mixer_size(mixer.name, size.key));
    }
  }
  return text;
}

// What sets a model apart from the official RWKV-7.
std::string describe_kind(const ModelSpec& spec) {
  if (spec.is_plain_rwkv7()) return "";
  const Architecture& architecture = find_architecture(spec.architecture);
  if (architecture.allows_other_mixers) return describe_mixers(spec);
  return formatted("; {} with {} positions", architecture.title, spec.positions);
}

}  // namespace

ModelSpec resolve_mixers(ModelSpec spec) {
  validate_pattern(spec);
  spec.mixers = spec.shortest_pattern();
  if (!spec.uses("rwkv7")) spec.low_rank = default_low_rank_sizes(spec.width);
  const std::map<std::string, int64_t> given = std::exchange(spec.mixer_sizes, {});
  for (const Mixer& mixer : all_mixers()) {
    if (!spec.uses(mixer.name)) continue;
    for (const Mixer::Size& size : mixer.sizes) {
      const std::string key = mixer.full_key(size);
      const int64_t value = given.contains(key) ? given.at(key) : size.by_default(spec);
      spec.mixer_sizes[key] = value;
    }
  }
  return spec;
}

ModelSpec default_spec(const std::string& architecture, int64_t width) {
  const Architecture& family = find_architecture(architecture);
  return {.layers = 12,
          .width = width,
          .head_size = 64,
          .vocab_size = family.default_vocab_size,
          .ffn_width = 4 * width,
          .low_rank = default_low_rank_sizes(width),
          .mixers = {family.default_mixer},
          .architecture = architecture,
          .positions = family.default_positions};
}

void validate(const ModelSpec& spec) {
  check_range("model.layers", spec.layers, 1, 1024);
  check_range("model.width", spec.width, 8, 1 << 16);
  check_range("model.head_size", spec.head_size, 8, kMaxHeadSize);
  check_range("model.vocab_size", spec.vocab_size, 2, 1 << 24);
  check_range("model.ffn_width", spec.ffn_width, 1, 1 << 20);
  check_range("model.ranks.decay", spec.low_rank.decay, 1, 1 << 16);
  check_range("model.ranks.rate", spec.low_rank.rate, 1, 1 << 16);
  check_range("model.ranks.value", spec.low_rank.value, 1, 1 << 16);
  check_range("model.ranks.gate", spec.low_rank.gate, 1, 1 << 16);
  if (spec.head_size % 8 != 0) {
    throw InputError("model.head_size is {}; choose a multiple of 8 (every released model has 64)",
                     spec.head_size);
  }
  if (const int64_t excess = spec.width % spec.head_size; excess != 0) {
    const int64_t below = spec.width - excess;
    throw InputError("model.width is {}, which is not a multiple of model.head_size ({}); try {}{}",
                     spec.width, spec.head_size, below > 0 ? formatted("{} or ", below) : "",
                     below + spec.head_size);
  }
  validate_pattern(spec);
  validate_architecture(spec);
  for (const Mixer& mixer : all_mixers()) {
    if (spec.uses(mixer.name)) validate_sizes(spec, mixer);
  }
}

std::string describe(const ModelSpec& spec) {
  const std::string ranks = formatted(", ranks {}/{}/{}/{}", spec.low_rank.decay,
                                      spec.low_rank.rate, spec.low_rank.value, spec.low_rank.gate);
  return formatted("{}{} of width {}, heads of {}, FFN {}, vocabulary {}{}{}", spec.layers,
                   spec.layers == 1 ? " layer" : " layers", spec.width, spec.head_size,
                   spec.ffn_width, spec.vocab_size, spec.uses("rwkv7") ? ranks : "",
                   describe_kind(spec));
}

}  // namespace rwkvtrain
