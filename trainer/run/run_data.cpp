#include "trainer/run/run_data.h"

#include <algorithm>

#include "base/log.h"

namespace rwkvtrain {
namespace {

Order order_named(const std::string& name) {
  for (const Order order : {Order::Sequential, Order::Documents, Order::Packed}) {
    if (name == name_of(order)) return order;
  }
  require(name == name_of(Order::Cubic), "data.order has a value that no sampler has");
  return Order::Cubic;
}

CorpusOptions options_for(const char* key, const Config& config, const ModelSpec& spec,
                          CorpusOptions options) {
  options.key = key;
  options.vocab_size = spec.vocab_size;
  options.tokenizer = config.data.tokenizer;
  options.log = [](const std::string& message) { log_info(message); };
  return options;
}

void require_training_data(const Config& config) {
  if (!config.data.train.empty()) return;
  throw InputError(
      "data.train is not set. Give it a binidx prefix, an llm.c shard or a text file, in the "
      "config or as data.train=PATH");
}

Mixture open_training_data(const Config& config, CorpusOptions options, int64_t windows_read) {
  require_training_data(config);
  options.held_out = config.data.validation;
  const Sampling sampling{.order = order_named(config.data.order),
                          .context = config.data.context,
                          .seed = static_cast<uint64_t>(config.run.seed),
                          .shares = config.train.carry_state ? config.train.batch : 0,
                          .windows_read = windows_read};
  return {config.data.train, config.data.weights, options, sampling};
}

}  // namespace

RunData::RunData(const Config& config, const ModelSpec& spec, const CorpusOptions& options,
                 int64_t windows_read)
    : train_(open_training_data(config, options_for("data.train", config, spec, options),
                                windows_read)) {
  if (config.data.validation.empty()) return;
  validation_.emplace(config.data.validation,
                      options_for("data.validation", config, spec, options));
  windows_.emplace(*validation_,
                   WindowChoice{.context = config.data.context,
                                .windows = config.validation.windows,
                                .order = order_named(config.data.order),
                                .starts_texts = find_architecture(spec.architecture).starts_texts &&
                                                options.data_version > 1});
}

std::vector<const Corpus*> RunData::corpora() const {
  std::vector<const Corpus*> all;
  for (const Mixture::Part& part : train_.parts()) all.push_back(&part.corpus);
  if (validation_) all.push_back(&*validation_);
  return all;
}

bool RunData::has_chats() const {
  return std::ranges::any_of(train_.parts(),
                             [](const Mixture::Part& part) { return part.corpus.has_mask(); });
}

std::optional<Fingerprint> RunData::validation_fingerprint() const {
  if (!validation_ || !windows_) return {};
  Fingerprint fingerprint = fingerprint_of(*validation_);
  // Data version 1 scored other windows of the same tokens.
  if (!windows_->are_first_of_stream()) fingerprint.hash = ~fingerprint.hash;
  return fingerprint;
}

void RunData::check_tokens(int64_t first_sample, int64_t batch) const {
  train_.read(first_sample, batch);
  for (int64_t first = 0; windows_ && first < windows_->count(); first += batch) {
    windows_->batch(first, batch);
  }
}

std::vector<Source> sources_of(const Config& config) {
  require_training_data(config);
  std::vector<Source> sources = find_sources(config.data.train, {});
  if (config.data.validation.empty()) return sources;
  std::ranges::copy(find_sources(config.data.validation, {.key = "data.validation"}),
                    std::back_inserter(sources));
  return sources;
}

LossSum evaluate_windows(BatchRunner& runner, const ValidationWindows& windows, int64_t batch) {
  LossSum loss;
  for (int64_t first = 0; first < windows.count(); first += batch) {
    loss += runner.evaluate(windows.batch(first, batch));
  }
  return loss;
}

}  // namespace rwkvtrain
