#include "trainer/config/config.h"

#include <filesystem>
#include <limits>
#include <map>
#include <utility>

#include "base/errors.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/parallel.h"
#include "data/corpus/sources.h"
#include "model/language_model.h"
#include "model/mixers/registry.h"
#include "trainer/config/keys.h"
#include "trainer/config/presets.h"
#include "trainer/config/yaml_reader.h"

namespace rwkvtrain {
namespace {

// A run's own config.yaml always states run.dir, so the file's name is a good default.
std::string default_run_dir(const std::string& file) {
  if (find_preset(file) != nullptr) return "runs/" + file;  // the .1b of a name is no extension
  return "runs/" + (file.empty() ? "default" : std::filesystem::path(file).stem().string());
}

ConfigIdentity identify_config(const std::string& file, const std::vector<Setting>& settings) {
  ConfigIdentity identity{.name = file, .is_file = !file.empty() && preset_for(file) == nullptr};
  if (std::error_code error; std::filesystem::is_regular_file(expand_home(file), error)) {
    // Relative, so that it still leads to the file when a whole project is moved or copied.
    const std::filesystem::path path = std::filesystem::proximate(expand_home(file), error);
    if (!error) identity.name = path.string();
  }
  Hasher hasher;
  for (const Setting& setting : settings) {
    hasher.add(setting.key + "=");
    for (const std::string& item : setting.items) hasher.add(item + "\n");
  }
  identity.hash = hasher.digest();
  return identity;
}

// Lowering optimizer.lr alone, below the lr_final that `paired` has, must not make the rate rise.
// Returns whether it changed anything.
bool keep_decay_ratio(OptimizerSettings& optimizer, const OptimizerSettings& paired) {
  if (optimizer.lr_final <= optimizer.lr || paired.lr_final > paired.lr) return false;
  optimizer.lr_final = optimizer.lr * (paired.lr_final / paired.lr);
  log_info("optimizer.lr is below optimizer.lr_final ({}), which is lowered in proportion, to {:g}",
           paired.lr_final, optimizer.lr_final);
  return true;
}

// Applies the settings of one source: the file, or the command line.
void apply_settings(Config& config, const std::vector<Setting>& settings) {
  std::map<std::string, const Setting*> latest;
  for (const Setting& setting : settings) {
    find_key(setting).parse(config, setting);
    if (const Setting* earlier = std::exchange(latest[setting.key], &setting);
        earlier != nullptr && !setting.is_one_name && earlier->items != setting.items) {
      log_info("{} stands twice on the command line; the last one counts", setting.key);
    }
  }

  // Each length replaces the others, so that train.steps=10 can cut short a preset of tokens.
  TrainConfig& train = config.train;
  std::vector<std::string> lengths;
  if (latest.contains("train.steps") && train.steps) lengths.emplace_back("train.steps");
  if (latest.contains("train.tokens") && train.tokens) lengths.emplace_back("train.tokens");
  if (latest.contains("train.epochs") && train.epochs) lengths.emplace_back("train.epochs");
  if (lengths.empty()) return;
  if (lengths.size() > 1) {
    throw InputError("{}: {} and {} both give the run's length; remove one",
                     latest[lengths[1]]->origin, lengths[0], lengths[1]);
  }
  if (lengths[0] != "train.steps") train.steps.reset();
  if (lengths[0] != "train.tokens") train.tokens.reset();
  if (lengths[0] != "train.epochs") train.epochs.reset();
}

// Refuses a blank that the overrides do not fill.
std::vector<Setting> without_blanks(std::vector<Setting> settings,
                                    const std::vector<Setting>& overrides) {
  std::erase_if(settings, [&](const Setting& setting) {
    if (!setting.is_blank) return false;
    if (sets(overrides, setting.key)) return true;
    throw InputError("{}: {} is left for you to give; add {}=VALUE to the command", setting.origin,
                     setting.key, setting.key);
  });
  return settings;
}

// The built-in validation text says nothing about a model of other data, and would pick its best
// checkpoint.
void replace_builtin_validation(DataConfig& data) {
  const auto is_builtin = [](const std::string& entry) { return entry.starts_with("builtin:"); };
  if (data.train.empty() || std::ranges::any_of(data.train, is_builtin) ||
      data.validation != std::vector<std::string>{"builtin:sample-validation"}) {
    return;
  }
  data.validation.clear();
  data.validation_names.clear();
  for (std::string prefix : data.train) {
    if (prefix.ends_with(".bin") || prefix.ends_with(".idx")) prefix.erase(prefix.rfind('.'));
    if (!is_absent(prefix + "-val")) data.validation.push_back(prefix + "-val");
  }
  log_info("the built-in validation text does not go with this data.train, so {}",
           data.validation.empty() ? "there is no validation; data.validation names data for it"
                                   : "validation uses " + data.validation.front());
}

void check_data_keys(const Config& config) {
  const DataConfig& data = config.data;
  if (!data.weights.empty() && !data.train.empty() && data.weights.size() != data.train.size()) {
    throw InputError(
        "data.weights has {} entries, but data.train has {}. Give one weight for each, or set "
        "data.weights to null",
        data.weights.size(), data.train.size());
  }
  if (!config.train.carry_state) return;
  if (config.tune.method == "state") {
    throw InputError(
        "train.carry_state cannot go with tune.method: state, which starts every row from the "
        "learned state. Set train.carry_state to false");
  }
  if (data.order != "sequential") {
    throw InputError(
        "train.carry_state needs consecutive windows, but data.order is {}. Set data.order to "
        "sequential",
        data.order);
  }
  if (data.weights.size() > 1) {
    throw InputError(
        "train.carry_state keeps each row in one stretch of the data, so it cannot go with "
        "data.weights. Remove one of the two");
  }
}

void check_combinations(const Config& config) {
  check_data_keys(config);
  if (!config.train.steps && !config.train.tokens && !config.train.epochs) {
    throw InputError("the run has no length; set train.steps, train.tokens or train.epochs");
  }
  if (config.optimizer.eps < std::numeric_limits<float>::min()) {
    throw InputError("optimizer.eps is {}, which is 0 in fp32; raise it to 1e-37 or more",
                     config.optimizer.eps);
  }
  constexpr int64_t kMaxTokensInStep = int64_t{1} << 30;
  const int64_t step_tokens = config.train.batch * config.data.context;
  if (step_tokens > kMaxTokensInStep) {
    throw InputError(
        "train.batch x data.context is {} tokens, and a step takes at most {}. train.batch counts "
        "sequences, not tokens: lower it",
        with_commas(step_tokens), with_commas(kMaxTokensInStep));
  }
}

const ModelSpec& suited_to(const Config& config, const ModelSpec& spec) {
  check_context(spec, config.data.context, "data.context");
  if (config.train.carry_state && LanguageModel(spec).states().has_caches()) {
    throw InputError(
        "train.carry_state cannot go with attention, whose keys and values would grow with every "
        "step; set it to false and raise data.context, or use a model without attention");
  }
  return spec;
}

}  // namespace

Config load_config(const ConfigSource& source) {
  const std::vector<Setting> overrides = parse_overrides(source.overrides);
  std::vector<Setting> from_file;
  if (!source.file.empty()) from_file = read_settings(source.file);

  Config config;
  config.run.dir = default_run_dir(source.file);
  config.origin = {.identity = identify_config(source.file, from_file),
                   .default_run_dir = config.run.dir,
                   .sets_run_dir = sets(from_file, "run.dir") || sets(overrides, "run.dir")};
  for (const Setting& setting : overrides) config.origin.overridden_keys.push_back(setting.key);

  OptimizerSettings paired;  // as they stood when optimizer.lr_final was last given
  const auto apply = [&](const std::vector<Setting>& settings) {
    apply_settings(config, settings);
    if (sets(settings, "optimizer.lr_final")) paired = config.optimizer;
  };
  apply(without_blanks(std::move(from_file), overrides));
  apply(overrides);
  config.origin.derives_lr_final = keep_decay_ratio(config.optimizer, paired);
  if (!sets(overrides, "data.validation")) replace_builtin_validation(config.data);
  check_combinations(config);
  return config;
}

ModelSpec with_shape_keys(ModelSpec spec, const ModelConfig& model) {
  spec.architecture = model.architecture.value_or(spec.architecture);
  spec.positions = model.positions.value_or(spec.positions);
  spec.layers = model.layers.value_or(spec.layers);
  spec.width = model.width.value_or(spec.width);
  spec.head_size = model.head_size.value_or(spec.head_size);
  spec.vocab_size = model.vocab_size.value_or(spec.vocab_size);
  spec.ffn_width = model.ffn_width.value_or(spec.ffn_width);
  spec.low_rank = {.decay = model.decay_rank.value_or(spec.low_rank.decay),
                   .rate = model.rate_rank.value_or(spec.low_rank.rate),
                   .value = model.value_rank.value_or(spec.low_rank.value),
                   .gate = model.gate_rank.value_or(spec.low_rank.gate)};
  if (!model.mixers.empty()) spec.mixers = model.mixers;
  for (const std::string& mixer : model.mixers) {
    if (spec.uses(find_mixer(mixer).name)) continue;
    throw InputError(
        "model.mixers has {} only after the first {}, which is all of model.layers. Raise "
        "model.layers, or shorten the pattern",
        mixer, spec.layers);
  }
  for (const auto& [key, size] : model.mixer_sizes) spec.mixer_sizes[key] = size;
  return resolve_mixers(std::move(spec));
}

ModelSpec new_model_spec(const Config& config) {
  const ModelSpec defaults = default_spec(config.model.architecture.value_or(kRwkv7Architecture),
                                          config.model.width.value_or(768));
  ModelSpec spec = with_shape_keys(defaults, config.model);
  validate(spec);
  return suited_to(config, spec);
}

ModelSpec model_spec(const Config& config, const ModelSpec& loaded) {
  Config in_config = config;
  Config in_file = config;
  set_shape(in_config, with_shape_keys(loaded, config.model));
  set_shape(in_file, loaded);
  // Other sizes may follow from those that were given, and would only confuse.
  Config without_shape = config;
  without_shape.model = {.load = config.model.load};
  const std::vector<Difference> given = differences(without_shape, config);
  std::string conflicts;
  for (const Difference& difference : differences(in_file, in_config)) {
    if (std::ranges::find(given, difference.key, &Difference::key) == given.end()) continue;
    conflicts += formatted("{}{} is {} in the config but {}", conflicts.empty() ? "" : "; ",
                           difference.key->name, difference.after, difference.before);
    conflicts += " in the model";
  }
  if (conflicts.empty()) return suited_to(config, loaded);
  throw InputError(
      "the config disagrees with model.load ({}): {}. Leave the shape keys out, or set them to "
      "null: the model gives its shape",
      config.model.load, conflicts);
}

void set_shape(Config& config, const ModelSpec& spec) {
  config.model = {.load = config.model.load,
                  .architecture = spec.architecture,
                  .layers = spec.layers,
                  .width = spec.width,
                  .head_size = spec.head_size,
                  .vocab_size = spec.vocab_size,
                  .ffn_width = spec.ffn_width,
                  .positions = spec.positions > 0 ? std::optional(spec.positions) : std::nullopt,
                  .decay_rank = spec.low_rank.decay,
                  .rate_rank = spec.low_rank.rate,
                  .value_rank = spec.low_rank.value,
                  .gate_rank = spec.low_rank.gate,
                  .mixers = spec.mixers,
                  .mixer_sizes = spec.mixer_sizes};
}

void warn_of_odd_settings(const Config& config, const ModelSpec& spec) {
  Config effective = config;
  set_shape(effective, spec);
  effective.model.mixers = config.model.mixers;
  if (config.optimizer.kind() != OptimizerKind::Muon) {
    effective.optimizer.muon_momentum = OptimizerSettings().muon_momentum;
    effective.optimizer.muon_lr_factor = OptimizerSettings().muon_lr_factor;
  }
  if (config.optimizer.decay_steps && config.optimizer.schedule != "wsd") {
    log_warning("optimizer.decay_steps has no effect, since optimizer.schedule is not wsd");
  }
  if (config.optimizer.kind() == OptimizerKind::Muon && config.tune.method != "full") {
    log_warning("optimizer.name=muon has no effect, since the matrices that it updates are frozen");
  }
  for (const auto& [group, factor] : {std::pair{"embedding", config.optimizer.embedding_lr_factor},
                                      {"vector", config.optimizer.vector_lr_factor}}) {
    if (factor == 1 || config.tune.method == "full") continue;
    log_warning("optimizer.{0}_lr_factor has no effect, since the {0}s are frozen", group);
  }
  for (const auto& [key, given, used] : differences(config, effective)) {
    if (given == "auto") continue;
    log_warning(
        "{} has no effect, since {}", key->name,
        key->name.starts_with("model.") ? "no layer has that mixer" : "optimizer.name is not muon");
  }
  if (config.optimizer.lr_final > config.optimizer.lr && config.optimizer.schedule != "constant") {
    log_warning(
        "optimizer.lr_final ({:g}) is above optimizer.lr ({:g}), so the learning rate will rise",
        config.optimizer.lr_final, config.optimizer.lr);
  }
}

int64_t total_steps(const Config& config, int64_t steps_done, int64_t tokens_done) {
  if (config.train.steps) return *config.train.steps;
  const int64_t tokens = config.train.tokens.value_or(config.train.tokens_of_epochs);
  const int64_t left = std::max<int64_t>(0, tokens - tokens_done);
  return steps_done + ceil_div(left, config.train.batch * config.data.context);
}

void apply_threads(const Config& config) {
  if (config.run.threads) set_thread_count(static_cast<int>(*config.run.threads));
}

}  // namespace rwkvtrain
