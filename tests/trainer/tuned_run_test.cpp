// LoRA and state runs as a user meets them: their checkpoints, their base, and their exports.

#include "tests/trainer/tuned_run.h"

#include <cmath>

#include "model/io/adapter.h"

namespace rwkvtrain::test {
namespace {

namespace fs = std::filesystem;

constexpr double kSameLoss = 1e-5;

TEST_F(TunedRun, HoldsOnlyWhatTrainsResumesBitForBitAndIsAModel) {
  const double before = loss_of({"base.safetensors"});
  for (const Words& keys : {Words{"lora", "tune.rank=4"}, Words{"lora", "tune.base=nf4"},
                            Words{"state", "tune.base=int8"}}) {
    SCOPED_TRACE(keys[1]);
    fs::remove_all(at("run"));
    fs::remove_all(at("whole"));
    ASSERT_TRUE(succeeded(tune(keys[0], {keys[1], "run.dir=whole"})));
    ASSERT_TRUE(succeeded(tune(keys[0], {keys[1], "run.stop_after=5"})));
    ASSERT_TRUE(succeeded(tune(keys[0], {keys[1]}), {"resuming at step 5"}));
    EXPECT_TRUE(same_bits("run", "whole"));

    const TensorFile saved =
        read_safetensors(at("run/checkpoints/step-00000012/model.safetensors"));
    EXPECT_EQ(saved.tensors.size(), keys[0] == "lora" ? 24U : 2U);
    for (const StoredTensor& tensor : saved.tensors) EXPECT_TRUE(is_adapter_tensor(tensor.name));
    const double after = loss_of({"run"});
    EXPECT_NEAR(after, metrics().back().at("/validation_loss"), kSameLoss);
    EXPECT_GT(std::abs(after - before), 100 * kSameLoss);
    EXPECT_TRUE(
        succeeded(command({"generate", "run", "--tokens", "3", "--device", "cpu"}), {"tuned: "}));
  }
}

TEST_F(TunedRun, SaysThatMuonHasNothingToUpdate) {
  EXPECT_TRUE(succeeded(tune("lora", {"optimizer.name=muon"}), {"muon has no effect"}));
}

TEST_F(TunedRun, SaysThatFrozenVectorsHaveNoRate) {
  const Outcome outcome = tune("state", {"optimizer.vector_lr_factor=9", "run.stop_after=1"});
  EXPECT_TRUE(succeeded(outcome, {"vector_lr_factor has no effect, since the vectors are frozen"}));
  EXPECT_FALSE(mentions(outcome.err, {"embedding_lr_factor"})) << outcome.err;
}

TEST_F(TunedRun, TheBaseMayMoveButNotChange) {
  const Words best{"checkpoint.best=yes"};
  ASSERT_TRUE(succeeded(tune("lora", best + Words{"run.dir=whole"})));
  ASSERT_TRUE(succeeded(tune("lora", best + Words{"run.stop_after=7"})));
  const double loss = loss_of({"run"});
  fs::rename(at("base.safetensors"), at("moved.safetensors"));
  EXPECT_TRUE(failed(evaluate({"run"}), 2, {"base.safetensors", "no longer at", "--adapter"}));
  EXPECT_TRUE(failed(tune("lora", best), 2, {"base.safetensors", "no longer at", "model.load"}));
  EXPECT_EQ(loss_of({"moved.safetensors", "--adapter", "run"}), loss);
  fs::create_symlink(at("moved.safetensors"), at("run/base"));
  EXPECT_EQ(loss_of({"run"}), loss);
  ASSERT_TRUE(succeeded(tune("lora", {"model.load=run", "run.dir=next", "run.stop_after=1"})));
  fs::remove(at("run/base"));
  EXPECT_TRUE(succeeded(evaluate({"next"}), {"moved.safetensors"}));

  save_other_base("base.safetensors");
  save_other_base("other.safetensors");
  EXPECT_TRUE(failed(evaluate({"run"}), 2, {"base.safetensors now holds other weights"}));
  EXPECT_TRUE(failed(tune("lora", best), 2, {"base.safetensors now holds other weights"}));
  EXPECT_TRUE(failed(tune("lora", best + Words{"model.load=other.safetensors"}), 2,
                     {"cannot resume", "other.safetensors", "base.safetensors"}));
  EXPECT_TRUE(failed(evaluate({"other.safetensors", "--adapter", "run"}), 2,
                     {"for another model", "tuned on, base.safetensors"}));

  ASSERT_TRUE(succeeded(export_to("moved.pth", {"moved.safetensors"})));
  ASSERT_TRUE(succeeded(tune("lora", best + Words{"model.load=moved.pth", "checkpoint.keep=5"})));
  EXPECT_TRUE(same_bits("run", "whole"));
  EXPECT_EQ(loss_of({"run/checkpoints/step-00000007"}), loss);

  fs::create_directory(at("elsewhere"));
  for (const char* name : {"run", "moved.pth"}) fs::rename(at(name), at("elsewhere") / name);
  EXPECT_TRUE(succeeded(evaluate({"elsewhere/run/best"}), {"elsewhere/moved.pth"}));
}

TEST_F(TunedRun, KeepsABaseThatAnotherRunDeletes) {
  const Words pretrain{"run.dir=pre", "model.layers=2", "checkpoint.keep=1", "checkpoint.every=2"};
  ASSERT_TRUE(succeeded(train(pretrain + Words{"run.stop_after=2"})));
  ASSERT_TRUE(succeeded(tune("lora", {"model.load=pre", "run.dir=whole"})));
  ASSERT_TRUE(succeeded(tune("lora", {"model.load=pre", "run.stop_after=4"}), {"hard link"}));
  ASSERT_TRUE(succeeded(train(pretrain)));
  ASSERT_FALSE(fs::exists(at("pre/checkpoints/step-00000002")));
  ASSERT_TRUE(succeeded(tune("lora", {"model.load=pre"})));
  EXPECT_TRUE(same_bits("run", "whole"));

  ASSERT_TRUE(succeeded(tune("lora", {"model.load=run", "run.dir=next"})));
  for (const char* name : {"pre", "run", "whole"}) fs::remove_all(at(name));
  EXPECT_NEAR(loss_of({"next"}), metrics("next").back().at("/validation_loss"), kSameLoss);
}

TEST_F(TunedRun, ALoraIsExportedMergedOrAlone) {
  ASSERT_TRUE(succeeded(tune("lora", {"tune.rank=4", "tune.alpha=6"})));
  const double loss = loss_of({"run"});
  for (const char* name : {"merged.pth", "merged.safetensors", "merged"}) {
    ASSERT_TRUE(succeeded(export_to(name, {"run"})));
    EXPECT_NEAR(loss_of({name}), loss, kSameLoss) << name;
  }
  for (const char* name : {"lora.pth", "lora.safetensors"}) {
    EXPECT_TRUE(mentions(export_to(name, {"run", "--adapter-only"}).out, {"rank 4 and alpha 6"}));
    EXPECT_EQ(loss_of({"base.safetensors", "--adapter", name}), loss);
    EXPECT_TRUE(failed(evaluate({name}), 2, {"not a model", "--adapter"}));
  }
  ASSERT_TRUE(succeeded(export_to("again.pth", {"base.safetensors", "--adapter", "lora.pth"})));
  EXPECT_EQ(read_text(at("again.pth")), read_text(at("merged.pth")));

  ASSERT_TRUE(succeeded(export_to("bf16.pth", {"base.safetensors", "--dtype", "bf16"})));
  EXPECT_NEAR(loss_of({"bf16.pth", "--adapter", "lora.pth"}), loss, 0.05);
  EXPECT_TRUE(failed(evaluate({"merged.pth", "--adapter", "lora.pth"}), 2, {"another model"}));
  EXPECT_TRUE(failed(evaluate({"run", "--adapter", "lora.pth"}), 2, {"already has a LoRA"}));
  EXPECT_TRUE(failed(evaluate({"base.safetensors", "--adapter", "lora.pth", "--alpha", "7"}), 2,
                     {"alpha of 6"}));
  EXPECT_TRUE(failed(export_to("folder", {"run", "--adapter-only"}), 2, {"a LoRA alone"}));
  EXPECT_TRUE(failed(export_to("x.pth", {"merged.pth", "--adapter-only"}), 2, {"neither"}));

  const auto files = contents("");
  EXPECT_TRUE(failed(export_to("base.safetensors", {"run", "--force"}), 2, {"base.safetensors"}));
  EXPECT_TRUE(
      failed(export_to("lora.pth", {"base.safetensors", "--adapter", "lora.pth", "--force"}), 2,
             {"lora.pth"}));
  EXPECT_EQ(contents(""), files);
}

TEST_F(TunedRun, AQuantizedRunIsMergedIntoTheUnquantizedBase) {
  ASSERT_TRUE(succeeded(tune("lora", {"tune.base=nf4"})));
  ASSERT_TRUE(succeeded(export_to("merged.pth", {"run"})));
  ASSERT_TRUE(succeeded(export_to("lora.pth", {"run", "--adapter-only"})));
  const double merged = loss_of({"merged.pth"});
  EXPECT_NEAR(merged, loss_of({"base.safetensors", "--adapter", "lora.pth"}), kSameLoss);
  EXPECT_GT(std::abs(merged - loss_of({"run"})), 10 * kSameLoss);
}

TEST_F(TunedRun, AStateGoesOnlyIntoFormatsThatKeepIt) {
  ASSERT_TRUE(succeeded(tune("state")));
  const double loss = loss_of({"run"});
  ASSERT_TRUE(succeeded(export_to("state.pth", {"run", "--adapter-only"})));
  ASSERT_TRUE(succeeded(export_to("both.safetensors", {"run"})));
  EXPECT_EQ(loss_of({"base.safetensors", "--adapter", "state.pth"}), loss);
  EXPECT_TRUE(failed(evaluate({"base.safetensors", "--adapter", "state.pth", "--alpha", "7"}), 2,
                     {"has no alpha"}));
  EXPECT_EQ(loss_of({"both.safetensors"}), loss);
  for (const Words& words : {Words{"x.pth"}, {"x.gguf"}, {"x"}, {"x.gguf", "--adapter-only"}}) {
    EXPECT_TRUE(failed(command(Words{"export", "run", "--output"} + words), 2,
                       {"tuned state", "cannot hold"}));
    EXPECT_FALSE(fs::exists(at(words[0])));
  }

  ASSERT_TRUE(succeeded(tune("lora", {"run.dir=lora"})));
  ASSERT_TRUE(succeeded(export_to("all.safetensors", {"lora", "--adapter", "state.pth"})));
  const double with_both = loss_of({"lora", "--adapter", "state.pth"});
  EXPECT_NEAR(loss_of({"all.safetensors"}), with_both, kSameLoss);
  EXPECT_NE(with_both, loss_of({"lora"}));
}

TEST_F(TunedRun, ANewRunStartsFromATunedOne) {
  ASSERT_TRUE(succeeded(tune("lora", {"tune.rank=4", "tune.alpha=6"})));
  ASSERT_TRUE(succeeded(export_to("lora.pth", {"run", "--adapter-only"})));
  const double loss = loss_of({"run"});
  const Words barely{"run.dir=next", "train.steps=1", "optimizer={lr: 1e-12, lr_final: 1e-12}"};
  for (const Words& start : {Words{"lora", "model.load=run"},
                             {"full", "model.load=run"},
                             {"lora", "tune.load=lora.pth"}}) {
    fs::remove_all(at("next"));
    ASSERT_TRUE(succeeded(tune(start[0], barely + Words{start[1]})));
    EXPECT_NEAR(loss_of({"next"}), loss, kSameLoss) << start[0] << " " << start[1];
  }
  fs::rename(at("lora.pth"), at("renamed.pth"));
  EXPECT_TRUE(succeeded(tune("lora", barely + Words{"tune.load=renamed.pth", "train.steps=2"})));
  EXPECT_TRUE(failed(
      tune("lora", barely + Words{"tune.load=run/checkpoints/step-00000008", "train.steps=3"}), 2,
      {"did not begin from"}));

  const Words other{"run.dir=other"};
  EXPECT_TRUE(failed(tune("lora", other + Words{"tune.load=run", "tune.rank=8"}), 2,
                     {"tune.rank is 8", "rank 4"}));
  EXPECT_TRUE(
      failed(tune("state", other + Words{"tune.load=run"}), 2, {"is a LoRA", "tune.method"}));
  EXPECT_TRUE(failed(tune("state", other + Words{"model.load=run"}), 2, {"has a tuned LoRA"}));
  EXPECT_TRUE(failed(tune("full", other + Words{"tune.base=nf4"}), 2, {"tune.base", "no effect"}));
  EXPECT_TRUE(failed(train(other + Words{"tune.method=lora"}), 2, {"no model to tune"}));
}

// RWKV-PEFT's files record no alpha, and hold the norms that it trains beside the LoRA.
TEST_F(TunedRun, GoesOnFromALoraOfAnotherProgram) {
  const std::vector<float> values(32, 0.25F);
  write_safetensors(at("theirs.safetensors"),
                    {{"blocks.1.att.key.lora_A", DType::F32, {2, 16}, values.data()},
                     {"blocks.1.att.key.lora_B", DType::F32, {16, 2}, values.data()},
                     {"ln_out.weight", DType::F32, {16}, values.data()}});
  const Words theirs{"base.safetensors", "--adapter", "theirs.safetensors"};
  EXPECT_TRUE(failed(evaluate(theirs), 2, {"does not record its alpha", "--alpha"}));
  EXPECT_TRUE(failed(tune("lora", {"tune.load=theirs.safetensors"}), 2, {"tune.alpha="}));
  ASSERT_TRUE(succeeded(export_to("merged.pth", theirs + Words{"--alpha", "3"})));
  EXPECT_NEAR(loss_of({"merged.pth"}), loss_of(theirs + Words{"--alpha", "3"}), kSameLoss);

  const Words keys{"tune.load=theirs.safetensors", "tune.alpha=3"};
  ASSERT_TRUE(succeeded(tune("lora", keys + Words{"run.dir=whole"})));
  ASSERT_TRUE(succeeded(tune("lora", keys + Words{"run.stop_after=5"})));
  fs::remove(at("theirs.safetensors"));
  ASSERT_TRUE(succeeded(tune("lora", keys)));
  EXPECT_TRUE(same_bits("run", "whole"));
  EXPECT_NEAR(loss_of({"run"}), metrics().back().at("/validation_loss"), kSameLoss);
  const Adapter saved = read_adapter(at("run/checkpoints/step-00000012/model.safetensors"));
  EXPECT_EQ(saved.file.at("ln_out.weight").values(), std::vector<double>(16, 0.25));
  EXPECT_NE(saved.file.at("blocks.0.ffn.key.lora_B").values()[0], 0);  // one that theirs lacked
}

TEST_F(TunedRun, BestNeverStandsForAFileOfTheUsers) {
  ASSERT_TRUE(succeeded(tune("full", {"checkpoint.best=yes"})));
  const double loss = loss_of({"run/best"});
  write_text(at("run/best"), "a note");
  EXPECT_EQ(loss_of({"run/best"}), loss);
  save("run/best", base);
  EXPECT_TRUE(failed(evaluate({"run/best"}), 2, {"best checkpoint", "Rename"}));
}

}  // namespace
}  // namespace rwkvtrain::test
