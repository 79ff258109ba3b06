// What needs no other program. tests/consumers runs the exports in those that they are for.

#include <cmath>

#include "base/files.h"
#include "model/io/model_file.h"
#include "model/io/safetensors.h"
#include "tests/support/file_formats.h"
#include "tests/trainer/tiny_run.h"

namespace rwkvtrain::test {
namespace {

namespace fs = std::filesystem;

std::string gguf_text(const std::string& text) { return raw<uint64_t>({text.size()}) + text; }

// The bytes, and then a blank line and the user's label as the tokens 257 and 258.
std::string exported_vocabulary() {
  std::string text;
  for (int byte = 0; byte < 256; ++byte) {
    text += formatted("{} b'\\x{:02x}' 1\n", byte + 1, byte);
  }
  return text + "257 '\\n\\n' 2\n258 'User' 4\n";
}

class Export : public TinyRun {
 protected:
  Export() {
    write_safetensors(at("model.safetensors"), original.tensors);
    write_text(at("vocabulary.txt"), exported_vocabulary());
  }

  Outcome export_to(const std::string& output, const Words& more = {}) const {
    return command(Words{"export", "model.safetensors", "--output", output} + more);
  }

  const TensorFile original = random_model({2, 64, 64, 260, 24, {3, 4, 5, 6}});
  const Words with_vocabulary{"--tokenizer", "vocabulary.txt"};
};

TEST_F(Export, EachFormatThatWeReadKeepsEveryBit) {
  for (const std::string output : {"new/out.pth", "out.SAFETENSORS", "folder/"}) {
    ASSERT_TRUE(succeeded(export_to(output)));
    const ModelFile back(at(output));
    for (const StoredTensor& tensor : original.tensors) {
      const bool is_unused = tensor.name.starts_with("blocks.0.att.v") && tensor.name.size() == 15;
      if (is_unused && output == "folder/") continue;
      EXPECT_TRUE(back.file().at(tensor.name).values() == tensor.values()) << tensor.name;
    }
  }
}

TEST_F(Export, KeepsANarrowTypeAndAddsWhatTheOfficialTrainerNeeds) {
  ASSERT_TRUE(succeeded(export_to("folder", {"--dtype", "BF16"})));
  ASSERT_TRUE(succeeded(command({"export", "folder", "--output", "out.pth"})));
  const ModelFile back(at("out.pth"));
  EXPECT_EQ(back.file().at("head.weight").dtype, DType::BF16);
  EXPECT_EQ(describe_shape(back.file().at("blocks.0.att.v1").shape), "[64, 5]");
  EXPECT_EQ(describe_shape(back.file().at("blocks.1.att.w0").shape), "[1, 1, 64]");
  EXPECT_TRUE(failed(export_to("out.pth", {"--dtype", "q4"}), 2, {"--dtype", "llama-quantize"}));
}

TEST_F(Export, AGgufHoldsItsVocabulary) {
  EXPECT_TRUE(failed(export_to("out.gguf"), 2, {"--tokenizer"}));
  ASSERT_TRUE(succeeded(export_to("folder", with_vocabulary)));
  ASSERT_TRUE(succeeded(command({"export", "folder", "--output", "out.gguf", "--dtype", "fp16"})));
  const std::string gguf = read_text(at("out.gguf"));
  EXPECT_TRUE(gguf.starts_with("GGUF" + raw<uint32_t>({3}) + raw<uint64_t>({6 + 2 * 28})));
  for (const std::string& part :
       {gguf_text("\\xff") + gguf_text("\\n\\n") + gguf_text("\\x55ser") + gguf_text("[PAD259]"),
        gguf_text("[") + gguf_text("\\\\"),
        gguf_text("tokenizer.ggml.eot_token_id") + raw<uint32_t>({4, 258}),
        gguf_text("output.weight") + raw<uint32_t>({2, 64, 0, 260, 0, 1}),
        gguf_text("blk.1.time_mix_v1.weight") + raw<uint32_t>({2, 64, 0, 5, 0, 0}),
        gguf_text("blk.0.time_mix_v1.weight") + raw<uint32_t>({2, 64, 0, 4, 0, 0})}) {
    EXPECT_NE(gguf.find(part), std::string::npos) << printable(part);
  }
  std::string mixes;
  for (const char mix : std::string("rwkvag")) {
    const StoredTensor& tensor = original.at(formatted("blocks.1.att.x_{}", mix));
    mixes.append(static_cast<const char*>(tensor.data), tensor.bytes());
  }
  EXPECT_EQ(gguf.find(mixes) % 32, 0);
}

TEST_F(Export, ARunGivesItsTokenizerAndTakesAFolder) {
  ASSERT_TRUE(
      succeeded(train({"train.steps=1", "model.vocab_size=259", "data.tokenizer=vocabulary.txt"})));
  fs::remove(at("vocabulary.txt"));
  EXPECT_TRUE(failed(command({"export", "run", "--output", "out.gguf"}), 2, {"64 or 128"}));
  ASSERT_TRUE(succeeded(command({"export", "run", "--output", "folder"})));
  const auto loss = [&](const std::string& model) {
    const Outcome outcome = command({"eval", model, "--data", "tiny.yaml", "--context", "16"});
    EXPECT_TRUE(succeeded(outcome));
    return outcome.out;
  };
  EXPECT_EQ(loss("folder"), loss("run"));
  EXPECT_TRUE(succeeded(
      train({"train.steps=1", "model.vocab_size=null", "model.load=folder", "run.dir=tuned"})));

  const auto before = contents();
  for (const char* output : {"run", "run/checkpoints/step-00000001",
                             "run/checkpoints/step-00000001/model.safetensors"}) {
    EXPECT_TRUE(failed(export_to(output), 2, {output}));
  }
  EXPECT_TRUE(contents() == before);
}

TEST_F(Export, OnlySafetensorsHoldsAHybrid) {
  ASSERT_TRUE(
      succeeded(train({"run.stop_after=0", "model.layers=2", "model.mixers=[rwkv7,attention]"})));
  for (const char* output : {"out.pth", "out.gguf", "folder"}) {
    EXPECT_TRUE(failed(command({"export", "run", "--output", output}), 2, {"as a .safetensors"}));
    EXPECT_FALSE(fs::exists(at(output)));
  }
  ASSERT_TRUE(succeeded(command({"export", "run", "--output", "out.safetensors"})));
  EXPECT_EQ(ModelFile(at("out.safetensors")).spec().mixers, (Words{"rwkv7", "attention"}));
}

TEST_F(Export, ReplacesAnEarlierExportAndNothingElse) {
  ASSERT_TRUE(succeeded(export_to("folder", with_vocabulary)));
  ASSERT_TRUE(succeeded(export_to("folder")));
  EXPECT_EQ(contents("folder").size(), 2);

  fs::create_symlink("model.safetensors", at("link.pth"));
  EXPECT_TRUE(failed(export_to("./model.safetensors"), 2, {"overwrite"}));
  EXPECT_TRUE(failed(export_to("link.pth"), 2, {"overwrite"}));
  for (const char* output : {"folder", "folder/model.safetensors"}) {
    EXPECT_TRUE(failed(command({"export", "folder", "--output", output}), 2, {"overwrite"}));
  }
  EXPECT_TRUE(failed(export_to("vocabulary.txt"), 2, {"vocabulary.txt", "not a folder"}));
  write_text(at("folder/notes.txt"), "mine");
  EXPECT_TRUE(failed(export_to("folder"), 2, {"notes.txt"}));
  fs::create_directory(at("other"));
  write_text(at("other/config.json"), "{}");
  fs::copy(at("model.safetensors"), at("other"));
  EXPECT_TRUE(failed(export_to("other"), 2, {"other", "--force"}));
}

TEST_F(Export, AFolderRemembersTheByteTokenizer) {
  ASSERT_TRUE(succeeded(export_to("folder", {"--tokenizer", "bytes"})));
  EXPECT_TRUE(
      succeeded(command({"generate", "folder", "--prompt=", "--tokens", "2"}), {"1 token,"}));
}

TEST_F(Export, AFailureLeavesTheDiskAsItWas) {
  ASSERT_TRUE(succeeded(export_to("out/old.pth")));
  ASSERT_TRUE(succeeded(export_to("out/old")));
  const auto before = std::pair(contents("out/old"), read_text(at("out/old.pth")));
  std::string bytes = read_text(at("model.safetensors"));
  write_text(at("model.safetensors"), bytes.replace(bytes.size() - 4, 4, raw<float>({NAN})));
  for (const char* output : {"out/old.pth", "out/old", "out/new.gguf", "out/new"}) {
    EXPECT_TRUE(failed(export_to(output, with_vocabulary), 2, {"ln_out.weight", "not finite"}));
  }
  EXPECT_TRUE(std::pair(contents("out/old"), read_text(at("out/old.pth"))) == before);
  EXPECT_EQ(std::distance(fs::recursive_directory_iterator(at("out")), {}), 4);
}

}  // namespace
}  // namespace rwkvtrain::test
