// A small GPT-2 in a Hugging Face folder, against the model written out plainly from those tensors.
// tests/consumers compares the released one with transformers.

#include <cmath>
#include <numeric>

#include "base/random.h"
#include "base/text.h"
#include "model/cpu/backend.h"
#include "model/io/hugging_face_layout.h"
#include "model/io/safetensors.h"
#include "tests/support/bad_input.h"
#include "tests/support/model_run.h"
#include "tests/support/paths.h"

namespace rwkvtrain::test {
namespace {

constexpr int64_t kLayers = 2, kWidth = 16, kHeadSize = 8, kVocabulary = 13, kPositions = 9;

class Gpt2Folder : public testing::Test {
 protected:
  Gpt2Folder() {
    add("wte.weight", {kVocabulary, kWidth});
    add("wpe.weight", {kPositions, kWidth});
    add_layer("ln_f", {kWidth});
    for (int64_t layer = 0; layer < kLayers; ++layer) {
      const std::string h = formatted("h.{}.", layer);
      add_layer(h + "ln_1", {kWidth});
      add_layer(h + "attn.c_attn", {kWidth, 3 * kWidth});
      add_layer(h + "attn.c_proj", {kWidth, kWidth});
      add_layer(h + "ln_2", {kWidth});
      add_layer(h + "mlp.c_fc", {kWidth, 4 * kWidth});
      add_layer(h + "mlp.c_proj", {4 * kWidth, kWidth});
    }
    save("");
    configure("");
  }

  void add(const std::string& name, const std::vector<int64_t>& shape) {
    StoredTensor& tensor = tensors.emplace_back(StoredTensor{name, DType::F64, shape});
    Values& own = values[name] = Values(tensor.size());
    for (double& value : own) value = static_cast<double>(random.below(129) - 64) / 128;
    tensor.data = own.data();
  }

  void add_layer(const std::string& name, const std::vector<int64_t>& shape) {
    add(name + ".weight", shape);
    add(name + ".bias", {shape.back()});
  }

  void save(const std::string& prefix, std::vector<StoredTensor> more = {}) const {
    for (const StoredTensor& tensor : tensors) more.push_back(tensor.named(prefix + tensor.name));
    std::filesystem::remove(folder / "model.safetensors");
    write_safetensors(folder / "model.safetensors", more);
  }

  void configure(const std::string& more) const {
    put_file(
        folder / "config.json",
        formatted("{{\"model_type\": \"gpt2\", \"n_inner\": null, \"n_layer\": {}, \"n_embd\": {}, "
                  "\"n_head\": {}, \"vocab_size\": {}, \"n_positions\": {}{}}}",
                  kLayers, kWidth, kWidth / kHeadSize, kVocabulary, kPositions, more));
  }

  Values norm(Values x, const std::string& name) const {
    const double mean = std::reduce(x.begin(), x.end()) / kWidth;
    for (double& value : x) value -= mean;
    const double variance = std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / kWidth;
    for (size_t c = 0; c < x.size(); ++c) {
      x[c] = x[c] / std::sqrt(variance + 1e-5) * values.at(name + ".weight")[c] +
             values.at(name + ".bias")[c];
    }
    return x;
  }

  // Their matrices are [in, out].
  Values conv1d(const Values& x, const std::string& name, const Values& addend = {}) const {
    Values out = values.at(name + ".bias");
    for (size_t o = 0; o < out.size(); ++o) {
      if (!addend.empty()) out[o] += addend[o];
      for (size_t i = 0; i < x.size(); ++i) {
        out[o] += x[i] * values.at(name + ".weight")[i * out.size() + o];
      }
    }
    return out;
  }

  // For the last of the rows.
  static Values attend(const std::vector<Values>& qkv) {
    Values out(kWidth);
    for (int64_t c = 0; c < kWidth; ++c) {
      const double* query = &qkv.back()[c / kHeadSize * kHeadSize];
      double total = 0;
      for (const Values& row : qkv) {
        const double* key = &row[kWidth + c / kHeadSize * kHeadSize];
        const double weight =
            std::exp(std::inner_product(query, query + kHeadSize, key, 0.0) / std::sqrt(kHeadSize));
        out[c] += weight * row[2 * kWidth + c];
        total += weight;
      }
      out[c] /= total;
    }
    return out;
  }

  void append_logits(const Values& document, Values& logits) const {
    const Values& wte = values.at("wte.weight");
    std::vector<std::vector<Values>> qkv(kLayers);
    for (size_t t = 0; t < document.size(); ++t) {
      Values x(kWidth);
      for (size_t c = 0; c < x.size(); ++c) {
        x[c] = wte[static_cast<size_t>(document[t]) * kWidth + c] +
               values.at("wpe.weight")[t * kWidth + c];
      }
      for (int64_t layer = 0; layer < kLayers; ++layer) {
        const std::string h = formatted("h.{}.", layer);
        qkv[layer].push_back(conv1d(norm(x, h + "ln_1"), h + "attn.c_attn"));
        x = conv1d(attend(qkv[layer]), h + "attn.c_proj", x);
        Values hidden = conv1d(norm(x, h + "ln_2"), h + "mlp.c_fc");
        for (double& v : hidden) {
          v *= 0.5 * (1 + std::tanh(std::sqrt(2 / M_PI) * (v + 0.044715 * v * v * v)));
        }
        x = conv1d(hidden, h + "mlp.c_proj", x);
      }
      x = norm(x, "ln_f");
      for (int64_t id = 0; id < kVocabulary; ++id) {
        logits.push_back(std::inner_product(x.begin(), x.end(), &wte[id * kWidth], 0.0));
      }
    }
  }

  // Of two rows, the second of which packs two documents.
  void expect_plain_logits() const {
    const ModelFile file(folder.path());
    const LanguageModel model(file.spec());
    const auto backend = cpu::make_backend(DType::F64);
    Weights weights(*backend, model.parameters(), Purpose::Evaluation);
    file.load_into(weights);
    Example example = Example::random(model, 2, kPositions, 1);
    example.resets.resize(2 * kPositions);
    example.resets[kPositions + 4] = 1;
    Values expected;
    append_logits(example.part(0, 1, 0, kPositions).tokens, expected);
    append_logits(example.part(1, 1, 0, 4).tokens, expected);
    append_logits(example.part(1, 1, 4, kPositions - 4).tokens, expected);
    const PassOutcome outcome =
        run_model(model, weights, example, {.purpose = Purpose::Evaluation});
    EXPECT_LE(relative_error(outcome.logits, expected), 1e-12);
  }

  auto refused(std::initializer_list<std::string> parts) const {
    return refuses([&] { ModelFile(folder.path()).spec(); }, parts);
  }

  const TemporaryFolder folder;
  Random random{3};
  NamedValues values;
  std::vector<StoredTensor> tensors;
};

TEST_F(Gpt2Folder, GivesThePlainModelsLogitsInEitherLayout) {
  expect_plain_logits();
  const StoredTensor& any = tensors[0];
  save("transformer.", {any.named("lm_head.weight"), any.named("transformer.h.0.attn.bias"),
                        any.named("transformer.h.1.attn.masked_bias")});
  configure(R"(, "activation_function": "gelu_pytorch_tanh")");
  expect_plain_logits();
}

TEST_F(Gpt2Folder, TakesTheHeadOnlyAsTheTiedMatrix) {
  Values other = values.at("wte.weight");
  other.back() += 1;
  StoredTensor head = tensors[0].named("lm_head.weight");
  head.data = other.data();
  save("", {head});
  EXPECT_TRUE(refused({"lm_head.weight differs from wte.weight"}));

  tensors[0].name = "lm_head.weight";
  save("");
  expect_plain_logits();
}

TEST_F(Gpt2Folder, IsWrittenAsItWasRead) {
  const ModelFile file(folder.path());
  const HuggingFaceModel written = layout_for(file.spec()).write(file, DType::F64, 7);
  ASSERT_EQ(written.tensors.size(), tensors.size());
  for (const OutputTensor& tensor : written.tensors) {
    ASSERT_TRUE(tensor.name.starts_with("transformer.")) << tensor.name;
    EXPECT_EQ(tensor.parts[0].values(), values.at(tensor.name.substr(12))) << tensor.name;
  }
  EXPECT_NE(written.config.find(R"("eos_token_id": 7)"), std::string::npos);
  put_file(folder / "config.json", written.config);
  EXPECT_TRUE(ModelFile(folder.path()).spec() == file.spec());
}

TEST_F(Gpt2Folder, NotesDropoutAndRefusesOtherVariants) {
  configure(R"(, "attn_pdrop": 0.1, "embd_pdrop": 0.0)");
  const std::vector<std::string> notes = ModelFile(folder.path()).file().notes;
  ASSERT_EQ(notes.size(), 1U);
  EXPECT_TRUE(notes[0].ends_with("(attn_pdrop 0.1) is ignored")) << notes[0];

  const std::vector<std::pair<std::string, std::string>> faults{
      {R"("activation_function": "gelu")", "activation_function"},
      {R"("tie_word_embeddings": false)", "tie_word_embeddings"},
      {R"("scale_attn_by_inverse_layer_idx": true)", "inverse_layer_idx"},
      {R"("n_head": 0)", "n_head is 0"},
      {R"("n_head": 4)", "model.head_size is 4"},
      {R"("n_positions": 10)", "[9, 16]"},
      {R"("n_layer": 1)", "more layers than the 1"}};
  for (const auto& [setting, complaint] : faults) {
    configure(", " + setting);
    EXPECT_TRUE(refused({complaint}));
  }
  std::filesystem::remove(folder / "config.json");
  EXPECT_TRUE(refuses([&] { ModelFile(folder / "model.safetensors").spec(); }, {"config.json"}));
}

}  // namespace
}  // namespace rwkvtrain::test
