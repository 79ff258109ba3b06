#include "trainer/config/keys.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/files.h"
#include "model/mixers/registry.h"
#include "trainer/config/validation_sets.h"
#include "trainer/config/value_types.h"

namespace rwkvtrain {
namespace {

template <class Field, class Type>
Key key(const char* name, OnResume on_resume, Field field, Type type) {
  return {name, on_resume,
          [=](Config& config, const Setting& setting) { field(config) = type.read(setting); },
          [=](const Config& config) { return type.print(field(config)); }};
}

#define FIELD(member) \
  [](auto& config) -> auto& { return config.member; }

// Each mixer's sizes, which follow model.mixers.
std::vector<Key> with_mixer_sizes(std::vector<Key> keys) {
  using namespace value_types;
  auto after = std::find_if(keys.begin(), keys.end(),
                            [](const Key& each) { return each.name == "model.mixers"; });
  for (const Mixer& mixer : all_mixers()) {
    for (const Mixer::Size& size : mixer.sizes) {
      const std::string name = mixer.full_key(size);
      const Optional<Integer> type{{1, size.highest}, Unset::Auto};
      const auto parse = [=](Config& config, const Setting& setting) {
        config.model.mixer_sizes.erase(name);
        if (const auto value = type.read(setting)) config.model.mixer_sizes[name] = *value;
      };
      const auto print = [=](const Config& config) {
        const auto& sizes = config.model.mixer_sizes;
        return type.print(sizes.contains(name) ? std::optional(sizes.at(name)) : std::nullopt);
      };
      after = keys.insert(after + 1, {name, OnResume::Fixed, parse, print});
    }
  }
  return keys;
}

std::vector<Key> make_keys() {
  using namespace value_types;
  using enum OnResume;
  using enum Number::Range;
  // Steps times the tokens of a step, and samples times the context, stay inside 64 bits.
  constexpr int64_t kMaxSteps = 4'000'000'000;
  constexpr int64_t kMaxCount = 1'000'000'000'000'000;
  const Integer size{1, kMaxTokensInPass};
  const Integer steps{1, kMaxSteps, true};
  const Optional<Integer> shape{size, Unset::Auto};
  const Optional<Integer> interval{steps, Unset::Never};
  return {
      key("run.dir", MayChange, FIELD(run.dir), Path{.required = true}),
      key("run.seed", Fixed, FIELD(run.seed), Integer{0, std::numeric_limits<int64_t>::max()}),
      key("run.branch", ByContent, FIELD(run.branch), Path{}),
      key("run.device", MayChange, FIELD(run.device.device), Choice{{"auto", "cpu", "cuda"}}),
      key("run.precision", MayChange, FIELD(run.device.precision),
          Choice{{"auto", "fp32", "fp16", "bf16", "fp8"}}),
      key("run.kernels", MayChange, FIELD(run.device.kernels),
          Choice{{"auto", "portable", "sm80", "sm90"}}),
      key("run.memory_limit", MayChange, FIELD(run.device.memory_limit),
          Optional<Number>{{Positive}}),
      key("run.threads", MayChange, FIELD(run.threads), Optional<Integer>{{1, 1024}, Unset::Auto}),
      key("run.stop_after", MayChange, FIELD(run.stop_after),
          Optional<Integer>{{0, kMaxSteps, true}}),
      key("run.max_bad_steps", MayChange, FIELD(run.max_bad_steps), steps),
      key("run.rank_timeout", MayChange, FIELD(run.rank_timeout), Number{Positive}),
      key("run.busy_timeout", MayChange, FIELD(run.busy_timeout), Number{Positive}),

      key("model.load", ByContent, FIELD(model.load), Path{}),
      key("model.architecture", Fixed, FIELD(model.architecture),
          Optional<Choice>{{{kRwkv7Architecture, kGpt2Architecture}}, Unset::Auto}),
      key("model.layers", Fixed, FIELD(model.layers), shape),
      key("model.width", Fixed, FIELD(model.width), shape),
      key("model.head_size", Fixed, FIELD(model.head_size), shape),
      key("model.vocab_size", Fixed, FIELD(model.vocab_size), shape),
      key("model.ffn_width", Fixed, FIELD(model.ffn_width), shape),
      key("model.positions", Fixed, FIELD(model.positions), shape),
      key("model.ranks.decay", Fixed, FIELD(model.decay_rank), shape),
      key("model.ranks.rate", Fixed, FIELD(model.rate_rank), shape),
      key("model.ranks.value", Fixed, FIELD(model.value_rank), shape),
      key("model.ranks.gate", Fixed, FIELD(model.gate_rank), shape),
      key("model.mixers", Fixed, FIELD(model.mixers), Words{}),

      key("data.train", ByContent, FIELD(data.train), Paths{}),
      key("data.weights", Fixed, FIELD(data.weights), Proportions{}),
      {kValidationKey, MayChange,
       [](Config& config, const Setting& setting) { read_validation_sets(setting, config.data); },
       [](const Config& config) { return print_validation_sets(config.data); }},
      key("data.tokenizer", ByContent, FIELD(data.tokenizer), Tokenizer{}),
      key("data.start_sample", Fixed, FIELD(data.start_sample), Integer{0, kMaxCount, true}),
      key("data.context", Fixed, FIELD(data.context), size),
      key("data.order", Fixed, FIELD(data.order),
          Choice{{"cubic", "sequential", "documents", "packed"}}),

      key("train.steps", MayChange, FIELD(train.steps), Optional<Integer>{steps}),
      key("train.tokens", MayChange, FIELD(train.tokens), Optional<Integer>{{1, kMaxCount, true}}),
      key("train.epochs", MayChange, FIELD(train.epochs), Optional<Number>{{Positive}}),
      key("train.batch", MayChange, FIELD(train.batch), size),
      key("train.micro_batch", MayChange, FIELD(train.micro_batch),
          Optional<Integer>{size, Unset::Auto}),
      key("train.recompute", MayChange, FIELD(train.recompute), Choice{{"auto", "none", "block"}}),
      key("train.carry_state", Fixed, FIELD(train.carry_state), Boolean{}),
      key("train.offload", MayChange, FIELD(train.offload),
          Choice{{"auto", "none", "optimizer", "all"}}),
      key("train.shard", MayChange, FIELD(train.shard), Choice{{"auto", "optimizer", "all"}}),

      key("tune.method", Fixed, FIELD(tune.method), Choice{{"full", "lora", "state"}}),
      key("tune.rank", Fixed, FIELD(tune.rank), shape),
      key("tune.alpha", Fixed, FIELD(tune.alpha), Optional<Number>{{Positive}, Unset::Auto}),
      key("tune.base", MayChange, FIELD(tune.base), Choice{{"auto", "int8", "nf4"}}),
      key("tune.load", ByContent, FIELD(tune.load), Path{}),

      key("optimizer.name", Fixed, FIELD(optimizer.name), Choice{{"adamw", "muon"}}),
      key("optimizer.state", MayChange, FIELD(optimizer.state), Choice{{"fp32", "compact"}}),
      key("optimizer.lr", MayChange, FIELD(optimizer.lr), Number{NotNegative}),
      key("optimizer.lr_final", MayChange, FIELD(optimizer.lr_final), Number{NotNegative}),
      key("optimizer.warmup_steps", MayChange, FIELD(optimizer.warmup_steps),
          Integer{0, kMaxSteps, true}),
      key("optimizer.schedule", MayChange, FIELD(optimizer.schedule),
          Choice{{"cosine", "wsd", "linear", "constant"}}),
      key("optimizer.decay_steps", MayChange, FIELD(optimizer.decay_steps),
          Optional<Integer>{steps, Unset::Auto}),
      key("optimizer.start_step", Fixed, FIELD(optimizer.start_step), Integer{0, kMaxSteps, true}),
      key("optimizer.beta1", MayChange, FIELD(optimizer.beta1), Number{Fraction}),
      key("optimizer.beta2", MayChange, FIELD(optimizer.beta2), Number{Fraction}),
      key("optimizer.eps", MayChange, FIELD(optimizer.eps), Number{Positive}),
      key("optimizer.weight_decay", MayChange, FIELD(optimizer.weight_decay), Number{NotNegative}),
      key("optimizer.grad_clip", MayChange, FIELD(optimizer.grad_clip), Number{NotNegative}),
      key("optimizer.embedding_lr_factor", MayChange, FIELD(optimizer.embedding_lr_factor),
          Number{NotNegative}),
      key("optimizer.vector_lr_factor", MayChange, FIELD(optimizer.vector_lr_factor),
          Number{NotNegative}),
      key("optimizer.muon_momentum", MayChange, FIELD(optimizer.muon_momentum), Number{Fraction}),
      key("optimizer.muon_lr_factor", MayChange, FIELD(optimizer.muon_lr_factor),
          Number{NotNegative}),
      key("optimizer.skip_spikes", MayChange, FIELD(optimizer.skip_spikes),
          Optional<Number>{{AboveOne}, Unset::Never}),

      key("validation.every", MayChange, FIELD(validation.every), interval),
      key("validation.windows", MayChange, FIELD(validation.windows), Integer{1, kMaxCount}),
      key("validation.tasks", MayChange, FIELD(validation.tasks), Paths{}),
      key("validation.sample.tokens", MayChange, FIELD(validation.sample.tokens), interval),
      key("validation.sample.prompt", MayChange, FIELD(validation.sample.prompt), Text{}),
      key("validation.sample.chat", MayChange, FIELD(validation.sample.chat), Boolean{}),

      key("checkpoint.every", MayChange, FIELD(checkpoint.every), interval),
      key("checkpoint.minutes", MayChange, FIELD(checkpoint.minutes),
          Optional<Number>{{Positive}, Unset::Never}),
      key("checkpoint.keep", MayChange, FIELD(checkpoint.keep), Integer{1, kMaxSteps}),
      key("checkpoint.best", MayChange, FIELD(checkpoint.best), Boolean{}),
      key("checkpoint.milestone_every", MayChange, FIELD(checkpoint.milestone_every), interval),
  };
}

#undef FIELD

// Counts insertions, deletions, replacements and swaps of two neighbours.
size_t edit_distance(const std::string& from, const std::string& to) {
  std::vector table(from.size() + 1, std::vector<size_t>(to.size() + 1));
  for (size_t i = 0; i <= from.size(); ++i) {
    for (size_t j = 0; j <= to.size(); ++j) {
      size_t& cell = table[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      const size_t replaced = table[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
      cell = std::min({replaced, table[i - 1][j] + 1, table[i][j - 1] + 1});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        cell = std::min(cell, table[i - 2][j - 2] + 1);
      }
    }
  }
  return table.back().back();
}

std::string last_part(const std::string& name) { return name.substr(name.rfind('.') + 1); }
std::string section_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

// Allows one slip of the keyboard, and one more for every six letters.
bool is_misspelling(const std::string& written, const std::string& real) {
  return edit_distance(written, real) <= 1 + std::min(written.size(), real.size()) / 6;
}

// How far a name is from a real one. Returns nothing unless it is a misspelling of it, that key in
// another section, or a longer or shorter form of it, such as batch_size for batch.
std::optional<size_t> distance_if_near(const std::string& written, const std::string& real) {
  const std::string leaf = last_part(written);
  const std::string real_leaf = last_part(real);
  const size_t section_distance = edit_distance(section_of(written), section_of(real));
  const bool sections_agree =
      leaf == written || is_misspelling(section_of(written), section_of(real));
  const bool is_longer = real_leaf.size() >= 4 && leaf.find(real_leaf) != std::string::npos;
  const bool is_shorter = leaf.size() >= 4 && real_leaf.starts_with(leaf);
  const bool is_near = leaf == real_leaf || is_shorter ||
                       (sections_agree && (is_longer || is_misspelling(leaf, real_leaf)));
  if (!is_near) return {};
  return 2 * std::min<size_t>(edit_distance(leaf, real_leaf), 2) +
         std::min<size_t>(section_distance, 3);
}

std::optional<std::string> nearest_name(std::string written) {
  written = lower_case(written.substr(0, 64));
  // Other trainers' names, which no spelling distance would find.
  constexpr std::pair<const char*, const char*> kSynonyms[] = {{"learning_rate", "optimizer.lr"},
                                                               {"lr_init", "optimizer.lr"},
                                                               {"min_lr", "optimizer.lr_final"},
                                                               {"adam_eps", "optimizer.eps"},
                                                               {"n_layer", "model.layers"},
                                                               {"n_embd", "model.width"},
                                                               {"hidden_size", "model.width"},
                                                               {"dim_ffn", "model.ffn_width"},
                                                               {"load_model", "model.load"},
                                                               {"ctx_len", "data.context"},
                                                               {"seq_len", "data.context"},
                                                               {"data_file", "data.train"},
                                                               {"grad_cp", "train.recompute"},
                                                               {"micro_bsz", "train.micro_batch"},
                                                               {"proj_dir", "run.dir"},
                                                               {"peft", "tune.method"},
                                                               {"my_exit_tokens", "train.tokens"},
                                                               {"lora_r", "tune.rank"},
                                                               {"quant", "tune.base"}};
  for (const auto& [synonym, name] : kSynonyms) {
    if (last_part(written) == synonym) return name;
  }
  std::vector<std::string> names;
  for (const Key& each : all_keys()) names.push_back(section_of(each.name));
  for (const Key& each : all_keys()) names.push_back(each.name);
  std::optional<std::string> nearest;
  size_t least = std::numeric_limits<size_t>::max();
  for (const std::string& name : names) {
    const std::optional<size_t> distance = distance_if_near(written, name);
    if (!distance || *distance >= least) continue;
    nearest = name;
    least = *distance;
  }
  return nearest;
}

// "the keys of train are steps, tokens, ...", or the sections if the name is in none of them.
std::string names_beside(const std::string& written) {
  const bool has_section = is_section(section_of(written));
  const std::string prefix = has_section ? section_of(written) + "." : "";
  std::string list;
  std::string previous;
  for (const Key& each : all_keys()) {
    if (!each.name.starts_with(prefix)) continue;
    const std::string rest = each.name.substr(prefix.size());
    const std::string name = rest.substr(0, rest.find('.'));
    if (std::exchange(previous, name) != name) list += (list.empty() ? "" : ", ") + name;
  }
  return formatted("{} are {}", has_section ? "the keys of " + section_of(written) : "the sections",
                   list);
}

}  // namespace

const std::vector<Key>& all_keys() {
  static const std::vector<Key> keys = with_mixer_sizes(make_keys());
  return keys;
}

bool is_section(const std::string& name) {
  return std::any_of(all_keys().begin(), all_keys().end(),
                     [&](const Key& each) { return each.name.starts_with(name + "."); });
}

const Key& find_key(const Setting& setting) {
  for (const Key& each : all_keys()) {
    if (each.name == setting.key) return each;
  }
  const std::optional<std::string> nearest = nearest_name(setting.key);
  throw InputError("{}: unknown key '{}'; {}", setting.origin, printable(setting.key),
                   nearest ? "did you mean " + *nearest + "?" : names_beside(setting.key));
}

std::vector<Difference> differences(const Config& before, const Config& after) {
  std::vector<Difference> found;
  for (const Key& each : all_keys()) {
    Difference difference{&each, each.print(before), each.print(after)};
    if (difference.before != difference.after) found.push_back(std::move(difference));
  }
  return found;
}

std::string to_yaml(const Config& config) {
  std::string text;
  std::string previous;
  for (const Key& each : all_keys()) {
    size_t start = 0;
    for (size_t indent = 0; start < each.name.size(); indent += 2) {
      const size_t end = std::min(each.name.find('.', start), each.name.size());
      const std::string line = std::string(indent, ' ') + each.name.substr(start, end - start);
      if (end == each.name.size()) {
        text += line + ": " + each.print(config) + "\n";
      } else if (!previous.starts_with(each.name.substr(0, end + 1))) {
        text += line + ":\n";
      }
      start = end + 1;
    }
    previous = each.name;
  }
  return text;
}

}  // namespace rwkvtrain
