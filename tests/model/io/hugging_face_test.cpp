#include "model/io/head_norm_scaling.h"
#include "model/io/hugging_face_layout.h"
#include "model/io/safetensors.h"
#include "tests/support/bad_input.h"
#include "tests/support/file_formats.h"
#include "tests/support/paths.h"

namespace rwkvtrain::test {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kWidth = 16;

// A model under flash-linear-attention's names. That they are its names is proved in
// tests/consumers; a few are spelt out here.
class HuggingFace : public testing::Test {
 protected:
  HuggingFace() {
    const HuggingFaceModel written = layout_for(original.spec()).write(original, DType::F32, {});
    exported_config = written.config;
    for (const OutputTensor& tensor : written.tensors) {
      const auto bytes = std::make_shared<std::string>();
      tensor.write([&](std::string_view piece) { *bytes += piece; });
      theirs.tensors.push_back({tensor.name, DType::F32, tensor.shape, bytes->data()});
      theirs.memory.push_back(bytes);
    }
    theirs.sort_by_name();
    configure("");
  }

  void configure(const std::string& more) const {
    put_file(folder / "config.json", R"({"attn": null, "model_type": "rwkv7")" + more + "}");
  }

  // Renames the tensors as RWKV's own class has them. It shares the head norm's epsilon.
  void use_release_names() {
    theirs = scaled_for_hugging_face(original.file());
    for (StoredTensor& tensor : theirs.tensors) {
      if (tensor.name != "head.weight") tensor.name.insert(0, "rwkv7.");
    }
  }

  void write_shards() const {
    const auto middle = theirs.tensors.begin() + 20;
    write_safetensors(folder / "model-00001-of-00002.safetensors",
                      {theirs.tensors.begin(), middle});
    write_safetensors(folder / "model-00002-of-00002.safetensors", {middle, theirs.tensors.end()});
    put_file(folder / "model.safetensors.index.json",
             R"({"weight_map": {"lm_head.weight": "model-00001-of-00002.safetensors",
                                "model.norm.bias": "model-00002-of-00002.safetensors"}})");
  }

  void expect_original(const fs::path& path) const {
    const ModelFile loaded(path);
    EXPECT_TRUE(loaded.spec() == original.spec()) << path;
    for (const OutputTensor& tensor : official_tensors(original, DType::F32, Unused::Omit)) {
      EXPECT_TRUE(loaded.file().at(tensor.name).values() == tensor.parts[0].values())
          << tensor.name << " of " << path;
    }
  }

  auto refused(std::initializer_list<std::string> parts) const {
    return refuses([&] { ModelFile(folder.path()).spec(); }, parts);
  }

  const TemporaryFolder folder;
  const ModelFile original{random_model({2, kWidth, 16, 11, 24, {3, 4, 5, 6}})};
  TensorFile theirs;
  std::string exported_config;
};

TEST_F(HuggingFace, HasTheirNamesAndOrientation) {
  const StoredTensor& down = theirs.at("model.layers.1.attn.w_lora.lora.0.weight");
  EXPECT_EQ(describe_shape(down.shape), "[3, 16]");
  EXPECT_EQ(down.values()[2 * kWidth + 5],
            original.file().at("blocks.1.att.w1").values()[5 * 3 + 2]);
  EXPECT_EQ(describe_shape(theirs.at("model.layers.0.attn.a_lora.lora.2.bias").shape), "[16]");
  EXPECT_EQ(theirs.find("model.layers.0.attn.v_lora.lora.0.weight"), nullptr);
}

TEST_F(HuggingFace, LoadsAFolderOrItsOneFile) {
  write_safetensors(folder / "model.safetensors", theirs.tensors);
  expect_original(folder.path());
  expect_original(folder / "model.safetensors");
  fs::remove(folder / "config.json");
  expect_original(folder / "model.safetensors");
}

TEST_F(HuggingFace, LoadsRwkvsOwnLayoutWholeOrSharded) {
  use_release_names();
  configure(R"(, "architectures": ["Rwkv7ForCausalLM"], "num_hidden_layers": 2)");
  write_shards();
  expect_original(folder.path());
  expect_original(folder / "model.safetensors.index.json");
  write_safetensors(folder / "model.safetensors", theirs.tensors);
  expect_original(folder.path());
  expect_original(folder / "model.safetensors");
  fs::remove(folder / "config.json");
  expect_original(folder / "model.safetensors");
}

// With heads of 16 their epsilon is a quarter of ours, so a head's output must be half as large.
TEST_F(HuggingFace, MakesUpForTheirHeadNormEpsilon) {
  const auto ratio = [&](const char* their_name, const char* our_name) {
    return theirs.at(their_name).values()[3] / original.file().at(our_name).values()[3];
  };
  EXPECT_EQ(ratio("model.layers.1.attn.r_proj.weight", "blocks.1.att.receptance.weight"), 0.5);
  EXPECT_EQ(ratio("model.layers.1.attn.r_k", "blocks.1.att.r_k"), 2);

  const TensorFile official = random_model({1, 64, 64, 11, 24, {3, 4, 5, 6}});
  EXPECT_EQ(scaled_for_hugging_face(official).at("blocks.0.att.r_k").data,
            official.at("blocks.0.att.r_k").data);
}

TEST_F(HuggingFace, AnExportIsScaledOnlyIfItsConfigSaysSo) {
  write_safetensors(folder / "model.safetensors", theirs.tensors, {{kOwnExportKey, "1"}});
  EXPECT_TRUE(ModelFile(folder.path()).file().at("blocks.1.att.r_k").values() ==
              theirs.at("model.layers.1.attn.r_k").values());
  put_file(folder / "config.json", exported_config);
  expect_original(folder.path());
  fs::remove(folder / "config.json");
  EXPECT_TRUE(refuses([&] { ModelFile(folder / "model.safetensors").spec(); }, {"config.json"}));
}

TEST_F(HuggingFace, LoadsShardsAndNamesThoseAtFault) {
  EXPECT_TRUE(refused({"no weights"}));
  write_shards();
  expect_original(folder.path());
  const fs::path second = folder / "model-00002-of-00002.safetensors";
  expect_original(second);
  put_file(second, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_TRUE(refused({"00002-of", "git lfs pull"}));
  fs::remove(second);
  EXPECT_TRUE(refused({"lacks 1 of the 2 shards", "00002-of"}));
  fs::create_symlink("../blobs/gone", second);
  EXPECT_TRUE(refused({"00002-of", "blobs/gone", "cp -rL"}));
}

TEST_F(HuggingFace, LoadsFromTheHubsCache) {
  write_shards();
  const TemporaryFolder cache;
  fs::create_directories(cache / "snapshots/abc");
  fs::create_directories(cache / "refs");
  put_file(cache / "refs/main", "abc");
  for (const auto& file : fs::directory_iterator(folder.path())) {
    fs::create_symlink(file.path(), cache / "snapshots/abc" / file.path().filename());
  }
  expect_original(cache / "snapshots/abc");
  expect_original(cache.path());

  // A download of one commit has no refs/main.
  fs::remove(cache / "refs/main");
  fs::create_directories(cache / "blobs");
  expect_original(cache.path());
  fs::create_directories(cache / "snapshots/def");
  EXPECT_TRUE(refuses([&] { ModelFile(cache.path()).spec(); }, {"2 revisions"}));
}

TEST_F(HuggingFace, LoadsAPickleWithFusedMixes) {
  NamedBytes entries;
  std::vector<std::string> storages;
  const auto add = [&](const std::string& name, const std::vector<int64_t>& shape,
                       const std::string& bytes) {
    std::vector<int64_t> strides(shape.size(), shape.back());
    strides.back() = 1;
    entries.emplace_back(name,
                         pickled_tensor({shape, strides, 0, std::to_string(storages.size())}));
    storages.push_back(bytes);
  };
  const auto bytes = [](const StoredTensor& tensor) {
    return std::string(static_cast<const char*>(tensor.data), tensor.bytes());
  };
  for (const StoredTensor& tensor : theirs.tensors) {
    if (tensor.name.find("attn.x_") == std::string::npos) {
      add(tensor.name, tensor.shape, bytes(tensor));
    }
  }
  for (const std::string stem : {"model.layers.0.attn.x_", "model.layers.1.attn.x_"}) {
    std::string fused;
    for (const char mix : std::string("rwkvag")) fused += bytes(theirs.at(stem + mix));
    add(stem + "x", {6, kWidth}, fused);
  }
  put_file(folder / "pytorch_model.bin", pth_file(whole_pickle(pickled_dict(entries)), storages));
  expect_original(folder.path());
}

TEST_F(HuggingFace, FollowsItsConfig) {
  std::erase_if(theirs.tensors, [](const auto& tensor) { return tensor.name == "lm_head.weight"; });
  write_safetensors(folder / "model.safetensors", theirs.tensors);
  EXPECT_TRUE(refused({"lacks", "head.weight"}));
  configure(R"(, "tie_word_embeddings": true, "norm_eps": 1e-05)");
  EXPECT_TRUE(ModelFile(folder.path()).file().at("head.weight").values() ==
              original.file().at("emb.weight").values());
  configure(R"(, "num_hidden_layers": 1)");
  EXPECT_TRUE(refused({"config.json", "num_hidden_layers is 1", "2 layers"}));
  configure(R"(, "hidden_act": "gelu")");
  EXPECT_TRUE(refused({"config.json", "hidden_act", "gelu"}));
  configure(",");
  EXPECT_TRUE(refused({"config.json", "not valid JSON", "line 1"}));
  put_file(folder / "config.json", R"({"model_type": "rwkv6"})");
  EXPECT_TRUE(refused({"rwkv6", "rwkv7"}));
}

}  // namespace
}  // namespace rwkvtrain::test
