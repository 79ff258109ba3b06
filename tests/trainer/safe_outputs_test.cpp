// What export, report and check --dump may replace, and what they leave when they are interrupted.

#include <sys/stat.h>

#include "model/io/safetensors.h"
#include "tests/data/vocabulary.h"
#include "tests/support/file_formats.h"
#include "tests/trainer/output_faults.h"

namespace rwkvtrain::test {
namespace {

namespace fs = std::filesystem;

class SafeOutputs : public OutputFaults {
 protected:
  SafeOutputs() {
    const TensorFile model = random_model({1, 64, 64, 264, 24, {3, 4, 5, 6}});
    write_safetensors(at("source.safetensors"), model.tensors);
    write_text(at("vocabulary.txt"), small_vocabulary());
  }

  static Words exporting(const std::string& output,
                         const std::string& model = "source.safetensors") {
    return {"export", model, "--output", output};
  }

  // One step on text.txt from an export of ours, into the folder "run".
  testing::AssertionResult tune(const std::string& base) const {
    write_text(at("text.txt"), std::string(5000, 'x'));
    write_text(
        at("tune.yaml"),
        "{run: {dir: run, device: cpu}, train: {steps: 1, batch: 1},"
        " data: {train: text.txt, tokenizer: vocabulary.txt, context: 16, validation: null}}");
    if (auto exported = succeeded(command(exporting(base))); !exported) return exported;
    return succeeded(command({"tune.yaml", "model.load=" + base}));
  }

  void expect_refused_with_force(const Words& words, const Words& parts) const {
    const Files before = files_in("");
    EXPECT_TRUE(failed(command(words + Words{"--force"}), 2, parts)) << words.back();
    EXPECT_TRUE(files_in("") == before) << words.back();
  }

  const Words with_bytes{"--tokenizer", "bytes"};
  const Words checking{"check", "run.device=cpu", "data.context=8", "--model",
                       "source.safetensors"};
};

TEST_F(SafeOutputs, OnlyACommandsOwnOutputIsReplacedWithoutForce) {
  ASSERT_TRUE(succeeded(train({"train.steps=1"})));
  const std::vector<std::pair<Words, std::string>> commands{
      {exporting("a.pth"), "a.pth"},
      {exporting("a.gguf") + with_bytes, "a.gguf"},
      {exporting("a.safetensors"), "a.safetensors"},
      {{"report", "run", "--output", "a.html"}, "a.html"},
      {checking + Words{"--dump", "a.dump"}, "a.dump"}};
  const std::string foreign = read_text(at("source.safetensors"));
  for (const auto& [words, output] : commands) {
    write_text(at(output), foreign);
    write_text(at(output + ".partial"), "a download");
    EXPECT_TRUE(failed(command(words), 2, {output, "--force"}));
    EXPECT_TRUE(read_text(at(output)) == foreign);
    EXPECT_TRUE(succeeded(command(words + Words{"--force"})));
    EXPECT_TRUE(read_text(at(output)) != foreign);
    EXPECT_TRUE(succeeded(command(words)));
    EXPECT_EQ(read_text(at(output + ".partial")), "a download");
  }
  EXPECT_TRUE(failed(command(checking + Words{"--dump", "a.safetensors"}), 2, {"--force"}));
  // llama-quantize keeps the keys and changes the size.
  fs::resize_file(at("a.gguf"), fs::file_size(at("a.gguf")) - 32);
  EXPECT_TRUE(failed(command(exporting("a.gguf") + with_bytes), 2, {"--force"}));
}

TEST_F(SafeOutputs, NothingIsWrittenThroughALinkOrToAPipe) {
  write_text(at("mine"), "mine");
  fs::create_symlink("mine", at("soft.pth"));
  fs::create_hard_link(at("mine"), at("hard.pth"));
  for (const char* output : {"soft.pth", "hard.pth", "missing/../hard.pth"}) {
    EXPECT_TRUE(failed(command(exporting(output)), 2, {"--force"}));
  }
  for (const char* output : {"soft.pth", "hard.pth"}) {
    EXPECT_TRUE(succeeded(command(exporting(output) + Words{"--force"})));
  }
  EXPECT_EQ(read_text(at("mine")), "mine");

  fs::create_symlink("mine", at("a.pth.rwkvtrain.partial"));
  expect_refused_with_force(exporting("a.pth"), {"temporary files"});
  fs::create_directories(at("b.pth.rwkvtrain.partial/new"));
  fs::copy(at("hard.pth"), at("b.pth.rwkvtrain.partial/new/b.pth"));
  expect_refused_with_force(exporting("b.pth", "b.pth.rwkvtrain.partial/new/b.pth"), {"temporary"});
  ASSERT_EQ(mkfifo(at("pipe.pth").c_str(), 0600), 0);
  expect_refused_with_force(exporting("pipe.pth"), {"pipe"});
}

TEST_F(SafeOutputs, WhatARunWasMadeFromIsRefusedEvenWithForce) {
  ASSERT_TRUE(tune("base.pth"));
  fs::create_symlink("base.pth", at("soft.pth"));
  fs::create_hard_link(at("base.pth"), at("hard.pth"));
  fs::create_hard_link(at("text.txt"), at("text.pth"));
  fs::create_hard_link(at("run/checkpoints/step-00000001/model.safetensors"), at("saved.pth"));
  for (const char* output :
       {"base.pth", "soft.pth", "hard.pth", "text.pth", "saved.pth", "new/../base.pth"}) {
    expect_refused_with_force(exporting(output, "run"), {"overwrite an input"});
  }
  for (const char* output :
       {"base.pth", "text.txt", "vocabulary.txt", "run/metrics.jsonl", "run/config.yaml"}) {
    expect_refused_with_force({"report", "run", "--output", output}, {"overwrite an input"});
  }
  expect_refused_with_force({"check", "run.device=cpu", "--model", "run", "--dump", "base.pth"},
                            {"overwrite an input"});

  fs::create_directory(at("elsewhere"));
  EXPECT_TRUE(
      failed(run_trainer(exporting("../base.pth", "../run"), at("elsewhere")), 2, {"an input"}));
  fs::copy(at("base.pth"), at("copy.pth"));
  EXPECT_TRUE(succeeded(command(exporting("copy.pth", "run"))));
  fs::rename(at("base.pth"), at("elsewhere/moved.pth"));
  expect_refused_with_force(exporting("elsewhere/moved.pth", "run"), {"overwrite an input"});
}

TEST_F(SafeOutputs, ABaseFolderAndCheckpointsAreRefusedEvenWithForce) {
  ASSERT_TRUE(tune("base"));
  expect_refused_with_force(exporting("base", "run"), {"overwrite an input"});
  expect_refused_with_force(exporting("base/model.safetensors", "run"), {"overwrite an input"});

  const std::string checkpoint = "run/checkpoints/step-00000001";
  fs::copy(at(checkpoint), at("copied"));
  fs::create_directory_symlink(checkpoint, at("linked"));
  fs::create_symlink(checkpoint + "/manifest.json", at("manifest.pth"));
  for (const std::string& output :
       Words{checkpoint, checkpoint + "/new/a.pth", "run/checkpoints/step-00000009",
             "copied/optimizer.safetensors", "linked/a.pth", "manifest.pth"}) {
    expect_refused_with_force(exporting(output), {"part of a checkpoint"});
  }
  expect_refused_with_force({"report", "run", "--output", "copied/manifest.json"}, {"checkpoint"});
  expect_refused_with_force(checking + Words{"--dump", "linked/dump"}, {"checkpoint"});
  EXPECT_TRUE(succeeded(command(exporting("checkpoints/step-00000001.pth", "run"))));
}

TEST_F(SafeOutputs, AFolderKeepsWhatTheUserChanged) {
  ASSERT_TRUE(succeeded(command(exporting("folder"))));
  for (const char* name : {"folder/tokenizer.json", "folder/config.json", "folder/README.md"}) {
    write_text(at(name), "{}");
    EXPECT_TRUE(failed(command(exporting("folder")), 2, {fs::path(name).filename(), "--force"}));
    EXPECT_EQ(read_text(at(name)), "{}");
    EXPECT_TRUE(succeeded(command(exporting("folder") + Words{"--force"})));
  }
  EXPECT_EQ(read_text(at("folder/README.md")), "{}");
  EXPECT_EQ(files_in("folder").size(), 3U);
}

class InterruptedExport : public SafeOutputs, public testing::WithParamInterface<const char*> {};

TEST_P(InterruptedExport, LeavesTheOldOrTheNewOrARefusal) {
  const auto check_refused = [&](const Files&, const Files&) {
    EXPECT_TRUE(failed(command(exporting("again.pth", "out/folder")), 2,
                       {"out/folder/config.json", "run that command again"}));
  };
  const Words with_vocabulary{"--tokenizer", "vocabulary.txt", "--dtype", "bf16"};
  fs::create_directory(at("out"));
  EXPECT_EQ(break_each_call(exporting("out/folder"), GetParam(), check_refused), 0);
  ASSERT_TRUE(succeeded(command(exporting("out/a.pth") + with_vocabulary)));
  EXPECT_EQ(break_each_call(exporting("out/a.pth"), GetParam(), check_refused), 0);
  ASSERT_TRUE(succeeded(command(exporting("out/folder") + with_vocabulary)));
  const int refusals =
      break_each_call(exporting("out/folder") + with_bytes, GetParam(), check_refused);
  EXPECT_EQ(refusals > 0, GetParam() != std::string("fail"));
}

INSTANTIATE_TEST_SUITE_P(Each, InterruptedExport, testing::Values("fail", "full", "kill"),
                         [](const auto& test) { return std::string(test.param); });

}  // namespace
}  // namespace rwkvtrain::test
