#include "tests/support/model_run.h"

#include <cmath>
#include <limits>

#include "base/random.h"

namespace rwkvtrain::test {
namespace {

Buffer upload(Backend& backend, DType dtype, const Values& values) {
  if (values.empty()) return {};
  Buffer buffer = backend.allocate(dtype, std::ssize(values), 1);
  write_tensor(backend, buffer, values.data(), DType::F64);
  return buffer;
}

// Null when there are no values.
const State* fill(Backend& backend, const StateTable& table, const State& state,
                  const NamedValues& values) {
  if (values.empty()) return nullptr;
  for (size_t i = 0; i < table.entries().size(); ++i) {
    write_tensor(backend, state.tensors()[i], values.at(table.entries()[i].name).data(),
                 DType::F64);
  }
  return &state;
}

NamedValues read_state(Backend& backend, const StateTable& table, const State& state) {
  NamedValues values;
  for (size_t i = 0; i < table.entries().size(); ++i) {
    values[table.entries()[i].name] = read_tensor(backend, state.tensors()[i]);
  }
  return values;
}

}  // namespace

double relative_error(const Values& actual, const Values& expected) {
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    difference += (actual.at(i) - expected[i]) * (actual[i] - expected[i]);
    size += expected[i] * expected[i];
  }
  if (std::isnan(difference) || actual.size() != expected.size()) {
    return std::numeric_limits<double>::infinity();
  }
  return difference == 0 ? 0 : std::sqrt(difference / size);
}

ModelSpec awkward_spec(int64_t layers, int64_t heads, int64_t head_size) {
  const int64_t width = heads * head_size;
  return {layers, width, head_size, 83, 3 * width - 5, {12, 17, 8, 27}};
}

Example Example::random(const LanguageModel& model, int64_t sequences, int64_t time,
                        uint64_t seed) {
  Random random(seed);
  Example example{.sequences = sequences,
                  .time = time,
                  .loss_scale = 1 / static_cast<double>(sequences * time)};
  const auto token = [&] { return static_cast<double>(random.below(model.spec().vocab_size)); };
  for (int64_t row = 0; row < sequences * time; ++row) {
    example.tokens.push_back(token());
    example.targets.push_back(row % 7 == 5 ? -1 : token());
  }
  for (const StateTable::Entry& entry : model.states().entries()) {
    for (int64_t i = 0; i < sequences * entry.size; ++i) {
      example.state_in[entry.name].push_back(random.uniform(-1, 1));
      example.d_state_out[entry.name].push_back(random.uniform(-0.05, 0.05) * example.loss_scale);
    }
  }
  return example;
}

Example Example::part(int64_t first_sequence, int64_t sequence_count, int64_t start,
                      int64_t length) const {
  const auto cut = [&](const Values& all, int64_t first, int64_t count) {
    Values kept;
    const int64_t stride = std::ssize(all) / sequences;
    for (int64_t i = first_sequence; i < first_sequence + sequence_count && !all.empty(); ++i) {
      const auto from = all.begin() + i * stride + first;
      kept.insert(kept.end(), from, from + count);
    }
    return kept;
  };
  Example part{sequence_count,
               length,
               cut(tokens, start, length),
               cut(targets, start, length),
               cut(resets, start, length),
               state_in,
               d_state_out,
               loss_scale};
  for (NamedValues* states : {&part.state_in, &part.d_state_out}) {
    for (auto& [name, values] : *states) values = cut(values, 0, std::ssize(values) / sequences);
  }
  return part;
}

void poison(Backend& backend, const Tensor& region) {
  if (!backend.info().is_gpu) return;
  backend.upload(region, std::vector<uint8_t>(region.bytes(), 0xff).data());
}

PassOutcome run_model(const LanguageModel& model, const WeightStore& weights,
                      const Example& example, const RunOptions& options) {
  Backend& backend = weights.backend();
  const StateTable& table = model.states();
  const int64_t rows = example.sequences * example.time;
  const Buffer tokens = upload(backend, DType::I32, example.tokens);
  const Buffer targets = upload(backend, DType::I32, example.targets);
  const Buffer resets = upload(backend, DType::U8, example.resets);
  const Buffer scale = upload(backend, backend.wide_dtype(), {example.loss_scale});
  const Buffer losses = backend.allocate(backend.wide_dtype(), rows, 1);
  const Buffer logits = backend.allocate(backend.dtype(), rows, model.spec().vocab_size);
  const std::vector<State> states = {{backend, table, example.sequences},
                                     {backend, table, example.sequences},
                                     {backend, table, example.sequences},
                                     {backend, table, example.sequences}};
  const CarriedState carried{fill(backend, table, states[0], example.state_in), &states[1],
                             fill(backend, table, states[2], example.d_state_out), &states[3]};

  const int64_t generous = 512 * (rows + 64 * example.sequences) * model.spec().width;
  const Buffer region = backend.allocate(DType::U8, model.spec().layers, generous);
  poison(backend, region);
  Stack stack(region);
  Pass pass{weights, stack, {example.sequences, example.time, resets}, carried};
  pass.logit_chunk_bytes = options.chunk_bytes;
  const NextTokenLoss loss(targets, losses, scale, model.architecture().l2_wrap);
  const KeepLogits objective(logits, loss);
  PassOutcome outcome;
  if (options.purpose == Purpose::Evaluation) {
    model.evaluate(pass, tokens, objective);
  } else {
    pass.starts_gradients = !options.keep_gradients;
    model.train(pass, tokens, objective, options.recompute);
    outcome.d_state_in = read_state(backend, table, *carried.d_in);
    size_t index = 0;
    for (const Parameter& parameter : model.parameters()) {
      const Tensor gradient = weights[ParameterId{index++}].gradient;
      if (gradient) outcome.gradients[parameter.name] = read_tensor(backend, gradient);
    }
  }
  outcome.losses = read_tensor(backend, losses);
  outcome.logits = read_tensor(backend, logits);
  outcome.state_out = read_state(backend, table, *carried.out);
  return outcome;
}

}  // namespace rwkvtrain::test
