#include "model/io/model_file.h"

#include <cmath>

#include "model/cpu/backend.h"
#include "model/io/safetensors.h"
#include "model/language_model.h"
#include "model/parameters/weights.h"
#include "tests/support/bad_input.h"
#include "tests/support/file_formats.h"
#include "tests/support/paths.h"

namespace rwkvtrain::test {
namespace {

ModelSpec odd_spec(int64_t layers = 2) { return {layers, 16, 8, 11, 24, {3, 4, 5, 6}}; }

TensorFile without(TensorFile file, const std::string& prefix) {
  std::erase_if(file.tensors, [&](const auto& tensor) { return tensor.name.starts_with(prefix); });
  return file;
}

// Adds or replaces a tensor, of zeros but for its first value.
TensorFile with(TensorFile file, const std::string& name, const std::vector<int64_t>& shape,
                float first = 0) {
  file = without(file, name);
  StoredTensor tensor{name, DType::F32, shape};
  const auto values = std::make_shared<std::vector<float>>(tensor.size());
  values->front() = first;
  tensor.data = values->data();
  file.tensors.push_back(tensor);
  file.memory.push_back(values);
  file.sort_by_name();
  return file;
}

std::vector<double> loaded_values(const ModelFile& file, const std::string& name) {
  const LanguageModel model(file.spec());
  const auto backend = cpu::make_backend(DType::F32);
  Weights weights(*backend, model.parameters(), Purpose::Evaluation);
  file.load_into(weights);
  return read_tensor(*backend, weights.master(*model.parameters().find(name)));
}

auto refused(const TensorFile& file, std::initializer_list<std::string> parts) {
  return refuses([&] { loaded_values(ModelFile(file), "emb.weight"); }, parts);
}

TEST(ModelFile, ReadsAnyShapeAndEveryValue) {
  const TemporaryFolder folder;
  for (const int64_t layers : {1, 2, 11}) {
    const TensorFile original = random_model(odd_spec(layers));
    write_safetensors(folder / "model", original.tensors);
    const ModelFile file(folder / "model");
    EXPECT_EQ(describe(file.spec()), describe(odd_spec(layers)));
    if (layers > 2) continue;
    for (const StoredTensor& tensor : original.tensors) {
      EXPECT_TRUE(loaded_values(file, tensor.name) == tensor.values()) << tensor.name;
    }
  }
}

TEST(ModelFile, TheFirstLayersValueMixIsOptional) {
  const auto strip = [](const TensorFile& file) {
    return without(without(without(file, "blocks.0.att.v0"), "blocks.0.att.v1"), "blocks.0.att.v2");
  };
  EXPECT_TRUE(ModelFile(strip(random_model(odd_spec()))).spec() == odd_spec());
  EXPECT_EQ(ModelFile(strip(random_model(odd_spec(1)))).spec().low_rank.value, 32);
  const ModelFile other_rank(with(random_model(odd_spec()), "blocks.0.att.v1", {16, 4}, 1));
  EXPECT_TRUE(other_rank.spec() == odd_spec());
  EXPECT_EQ(loaded_values(other_rank, "blocks.0.att.v1"), std::vector<double>(16 * 5));
}

TEST(ModelFile, AcceptsFlatVectors) {
  const ModelFile file(with(random_model(odd_spec()), "blocks.1.att.k_k", {16}, 2));
  EXPECT_EQ(loaded_values(file, "blocks.1.att.k_k").front(), 2);
}

TEST(ModelFile, NamesTheTensorAtFault) {
  const TensorFile good = random_model(odd_spec());
  EXPECT_TRUE(
      refused(without(good, "ln_out.bias"), {"random.safetensors", "lacks", "ln_out.bias"}));
  EXPECT_TRUE(refused(with(good, "blocks.0.att.gain", {2}), {"att.gain", "does not have"}));
  EXPECT_TRUE(
      refused(with(good, "head.weight", {16, 11}), {"head.weight", "[16, 11]", "[11, 16]"}));
  EXPECT_TRUE(refused(without(good, "blocks.1.ln1"), {"lacks", "blocks.1.ln1.weight"}));
  EXPECT_TRUE(refused(with(good, "emb.weight", {176}), {"emb.weight", "must be a matrix"}));
  EXPECT_TRUE(refused(with(good, "ln_out.bias", {16}, NAN), {"ln_out.bias", "not finite"}));
  EXPECT_TRUE(refused(with(good, "blocks.2000000000.ln1.weight", {1}), {"model.layers"}));
}

TEST(ModelFile, RefusesOlderVersionsByName) {
  const TensorFile four = with({}, "blocks.0.att.time_mix_k", {1});
  EXPECT_TRUE(refused(four, {"RWKV-4"}));
  EXPECT_TRUE(refused(with(four, "blocks.0.att.ln_x.weight", {1}), {"RWKV-5"}));
  EXPECT_TRUE(refused(with({}, "blocks.0.att.time_maa_x", {1}), {"RWKV-6"}));
  EXPECT_TRUE(refused(with({}, "transformer.wte.weight", {1}), {"not an RWKV-7"}));
}

TEST(ModelFile, ReadsTheReferenceModel) {
  SKIP_WITHOUT_SHARED("reference/tiny.pth");
  const ModelFile file(shared_dir() / "reference/tiny.pth");
  EXPECT_EQ(file.spec().layers, 3);
  EXPECT_EQ(file.spec().width, 128);
  EXPECT_EQ(file.spec().vocab_size, 277);
  EXPECT_TRUE(loaded_values(file, "head.weight") == file.file().at("head.weight").values());
}

}  // namespace
}  // namespace rwkvtrain::test
