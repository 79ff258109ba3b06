#include "model/language_model.h"

#include <optional>

#include "model/mixers/registry.h"

namespace rwkvtrain {
namespace {

ModelSpec validated(ModelSpec spec) {
  validate(spec);
  return spec;
}

Tensor measure_matrices(const Pass& pass) {
  MeasureFp8 op;
  for (const Parameter& parameter : pass.weights.table()) {
    const auto id = static_cast<ParameterId>(op.values.size());
    op.values.push_back(parameter.is_block_matrix() ? pass.weights[id].value : Tensor());
  }
  op.scales = pass.push_scales(std::ssize(op.values));
  pass.run(op);
  return op.scales;
}

// All but those of the blocks' large matrices.
void clear_small_gradients(const Pass& pass) {
  const ParameterTable& table = pass.weights.table();
  int64_t start = 0;
  const auto clear_up_to = [&](int64_t end) {
    if (end > start) pass.run(Zero{pass.weights.gradients().view(start, 1, end - start)});
  };
  for (const Parameter& parameter : table) {
    if (!parameter.is_block_matrix() || parameter.unused) continue;
    const Range range = table.range(parameter);
    clear_up_to(range.offset);
    start = range.offset + range.size;
  }
  clear_up_to(table.flat_size());
}

}  // namespace

LanguageModel::LanguageModel(ModelSpec spec)
    : spec_(validated(std::move(spec))),
      embedding_(declaration("")),
      blocks_(declare_blocks()),
      head_(declaration(""), embedding_.table()) {}

Declaration LanguageModel::declaration(std::string prefix, int64_t layer) {
  return {spec_, layer, std::move(prefix), parameters_, states_};
}

std::vector<Block> LanguageModel::declare_blocks() {
  std::vector<Block> blocks;
  blocks.reserve(spec_.layers);
  for (int64_t layer = 0; layer < spec_.layers; ++layer) {
    const Declaration block = declaration(concat("blocks.", layer, "."), layer);
    blocks.emplace_back(find_mixer(spec_.mixer(layer)).make(block), block);
  }
  return blocks;
}

void LanguageModel::number_positions(Pass& pass) const {
  if (!states_.has_caches() || pass.cache != nullptr) return;
  pass.positions = pass.stack.push(DType::I32, pass.sequences.rows(), 1);
  pass.run(NumberPositions{pass.sequences, pass.positions});
}

Tensor LanguageModel::last_hidden(Pass& pass, const Tensor& tokens, bool decode) const {
  if (spec_.uses("rwkv7")) pass.v_first = pass.push(spec_.width);
  Tensor x = pass.push(spec_.width);
  Tensor next = pass.push(spec_.width);
  number_positions(pass);
  embedding_.forward(pass, tokens, x);
  for (const Block& block : blocks_) {
    const Stack::Scope activations(pass.stack);
    if (decode) {
      block.decode(pass, x, next);
    } else {
      block.forward(pass, x, next);
    }
    std::swap(x, next);
  }
  return x;
}

void LanguageModel::evaluate(Pass pass, const Tensor& tokens, const Scoring& scoring) const {
  const Stack::Scope scope(pass.stack);
  head_.score(pass, last_hidden(pass, tokens, false), scoring, {});
}

void LanguageModel::predict(Pass pass, const Tensor& tokens, const Tensor& logits) const {
  require(pass.sequences.count == 1 && !pass.sequences.resets, "predict takes one sequence");
  const Stack::Scope scope(pass.stack);
  const Tensor x = last_hidden(pass, tokens, pass.sequences.time == 1);
  pass.sequences.time = 1;
  head_.decode(pass, x.row_range(x.rows - 1, 1), logits);
}

void LanguageModel::train(Pass pass, const Tensor& tokens, const Scoring& scoring, bool recompute,
                          const StageDone& stage_done) const {
  const Stack::Scope scope(pass.stack);
  pass.fp8 = pass.backend().info().fp8;
  if (pass.fp8) pass.weight_scales = measure_matrices(pass);
  if (pass.starts_gradients) clear_small_gradients(pass);
  if (spec_.uses("rwkv7")) {
    pass.v_first = pass.push(spec_.width);
    pass.d_v_first = pass.push(spec_.width);
    pass.run(Zero{pass.d_v_first});
  }
  const Tensor d_x = pass.push(spec_.width);
  std::vector<Tensor> x;  // x[i] enters block i
  for (int64_t i = 0; i <= spec_.layers; ++i) x.push_back(pass.push(spec_.width));

  number_positions(pass);
  const Embedding::Saved embedded = embedding_.forward(pass, tokens, x.front());
  std::vector<Block::Saved> saved(blocks_.size());
  for (size_t i = 0; i < blocks_.size(); ++i) {
    std::optional<Stack::Scope> forget;
    if (recompute) forget.emplace(pass.stack);
    saved[i] = blocks_[i].forward(pass, x[i], x[i + 1]);
  }

  int64_t stage = 0;
  const auto end_stage = [&] {
    if (stage_done) stage_done(stage++);
  };
  head_.score(pass, x.back(), scoring, d_x);
  end_stage();

  for (size_t i = blocks_.size(); i-- > 0;) {
    const Stack::Scope activations(pass.stack);
    if (recompute) saved[i] = blocks_[i].forward(pass, x[i], {});
    blocks_[i].backward(pass, saved[i], d_x);
    end_stage();
  }
  embedding_.backward(pass, tokens, embedded, d_x);
  end_stage();
}

int64_t LanguageModel::backward_stage(const Parameter& parameter) const {
  constexpr std::string_view kBlocks = "blocks.";
  if (parameter.is_matrix() && parameter.name.starts_with(kBlocks)) {
    return spec_.layers - std::stoll(parameter.name.substr(kBlocks.size()));
  }
  return parameter.name == "head.weight" ? 0 : backward_stages() - 1;
}

std::string LanguageModel::describe_stage(int64_t stage) const {
  if (stage == 0) return "the head";
  return stage <= spec_.layers ? concat("block ", spec_.layers - stage) : "embedding, vectors";
}

}  // namespace rwkvtrain
