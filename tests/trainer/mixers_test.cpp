// Gated DeltaNet, GDN-2 and a hybrid, through the command line.

#include "model/io/model_file.h"
#include "model/io/safetensors.h"
#include "tests/support/bad_input.h"
#include "tests/trainer/ranks_run.h"

namespace rwkvtrain::test {
namespace {

class Mixers : public RanksRun {
 protected:
  const Words hybrid_{"model.layers=3",
                      "model.mixers=[gated_deltanet,rwkv7,gdn2]",
                      "model.gated_deltanet.key_size=8",
                      "model.gated_deltanet.key_heads=1",
                      "model.gated_deltanet.value_heads=3",
                      "model.gdn2.value_size=24"};
};

TEST_F(Mixers, AHybridResumesAndRecomputesBitForBit) {
  const Words carried = hybrid_ + Words{"data.order=sequential", "train.carry_state=true"};
  ASSERT_TRUE(succeeded(train(carried + Words{"run.dir=whole", "train.recompute=block"}),
                        {"mixers [gated_deltanet, rwkv7, gdn2]", "value_heads 3"}));
  EXPECT_LT(metrics("whole").back().at("/loss"), metrics("whole").front().at("/loss") - 0.5);
  ASSERT_TRUE(succeeded(train(carried + Words{"run.stop_after=5"})));
  EXPECT_TRUE(failed(train(carried + Words{"model.gdn2.value_size=auto"}), 2,
                     {"cannot resume", "model.gdn2.value_size", "24"}));
  ASSERT_TRUE(succeeded(command({"run/config.yaml", "run.stop_after=null"})));
  EXPECT_TRUE(same_bits("run", "whole"));
}

TEST_F(Mixers, KeysWithoutEffectAreNamedAndDoNotBindAResume) {
  const Words gdn2{"model.mixers=[gdn2]", "run.stop_after=1"};
  ASSERT_TRUE(succeeded(train(gdn2 + Words{"model.ranks.gate=7", "model.attention.kv_heads=1",
                                           "optimizer.muon_lr_factor=2"}),
                        {"model.ranks.gate has no effect", "kv_heads has no effect",
                         "muon_lr_factor has no effect"}));
  const Outcome resumed =
      command({"run/config.yaml", "run.stop_after=2", "optimizer.muon_lr_factor=1"});
  EXPECT_TRUE(succeeded(resumed, {"resuming"}));
  EXPECT_FALSE(mentions(resumed.err, {"no effect"})) << resumed.err;
}

TEST_F(Mixers, MuonLeavesTheNarrowProjectionsToAdamW) {
  ASSERT_TRUE(succeeded(train(hybrid_ + Words{"optimizer.name=muon", "train.steps=4"})));
  const TensorFile moments =
      read_safetensors(at("run/checkpoints/step-00000004/optimizer.safetensors"));
  const auto by_adamw = [&](const std::string& name) {
    EXPECT_NE(moments.find("first_moment.blocks." + name + ".weight"), nullptr) << name;
    const StoredTensor* second = moments.find("second_moment.blocks." + name + ".weight");
    return second != nullptr && second->values()[0] > 0;
  };
  for (const char* name : {"0.att.in_proj_a", "0.att.in_proj_b", "2.att.f_proj.0", "2.att.f_proj.1",
                           "2.att.g_proj.0", "2.att.g_proj.1"}) {
    EXPECT_TRUE(by_adamw(name)) << name;
  }
  for (const char* name : {"0.att.in_proj_qkv", "2.att.b_proj"})
    EXPECT_FALSE(by_adamw(name)) << name;
}

TEST_F(Mixers, RanksGiveTheLossesOfOne) {
  const Words packed = hybrid_ + Words{"data.order=packed", "train.steps=4"};
  ASSERT_TRUE(succeeded(train(packed + Words{"run.dir=1"})));
  ASSERT_TRUE(succeeded(finish_alone(packed + Words{"run.dir=2", "--ranks", "2"})));
  EXPECT_TRUE(follows("2", "1", {"/loss", "/validation_loss", "/grad_norm"}, 1e-5));
  const std::string file = "/checkpoints/step-00000004/model.safetensors";
  EXPECT_EQ(ModelFile(at("2" + file)).spec(), ModelFile(at("1" + file)).spec());
}

TEST_F(Mixers, ALoneModelFileStatesItsSizes) {
  ASSERT_TRUE(succeeded(train(hybrid_ + Words{"train.steps=1"})));
  std::filesystem::copy(at("run/checkpoints/step-00000001/model.safetensors"), at("lone"));
  const Words load{"model.load=lone", "model.layers=null", "run.dir=tuned", "train.steps=1"};
  EXPECT_TRUE(succeeded(train(load), {"value_heads 3", "value_size 24"}));
  EXPECT_TRUE(failed(train(load + Words{"run.dir=other", "model.gdn2.value_size=32"}), 2,
                     {"model.gdn2.value_size is 32 in the config but 24"}));
  const Outcome other = train(load + Words{"run.dir=other", "model.mixers=[attention]"});
  EXPECT_TRUE(failed(other, 2, {"model.mixers is"}));
  EXPECT_FALSE(mentions(other.err, {"kv_heads"}));  // which only follows from that

  const auto refused = [&](const Metadata& changes, std::initializer_list<std::string> parts) {
    TensorFile file = read_safetensors(at("lone"));
    for (const auto& [key, value] : changes) file.metadata[key] = value;
    if (changes.empty()) file.metadata.clear();
    return refuses([&] { ModelFile{file}; }, parts);
  };
  EXPECT_TRUE(refused({}, {"lacks the metadata"}));
  EXPECT_TRUE(refused({{"model.mixers", "mamba"}}, {"lone", "mamba"}));
  EXPECT_TRUE(refused({{"model.mixers", ""}}, {"lone", "model.mixers"}));
  EXPECT_TRUE(refused({{"model.gdn2.key_heads", "two"}}, {"model.gdn2.key_heads", "'two'"}));
  EXPECT_TRUE(refused({{"model.gdn2.key_heads", "0"}}, {"model.gdn2.key_heads is 0"}));
  EXPECT_TRUE(refused({{"model.gdn2.value_size", "32"}}, {"blocks.2.att.", "shape"}));
}

TEST_F(Mixers, UnsupportedSizesAreRefusedBeforeAnythingIsWritten) {
  const auto refused = [&](const Words& keys, const Words& parts) {
    return failed(train(Words{"model.mixers=[gdn2]"} + keys), 2, parts);
  };
  EXPECT_TRUE(refused({"model.gdn2.key_size=256"}, {"model.gdn2.key_size", "128"}));
  EXPECT_TRUE(refused({"model.gdn2.value_size=20"}, {"model.gdn2.value_size", "multiple of 8"}));
  EXPECT_TRUE(refused({"model.gdn2.key_heads=2", "model.gdn2.value_heads=3"}, {"try 4"}));
  EXPECT_TRUE(refused({"model.gdn2.key_head=2"}, {"did you mean model.gdn2.key_heads"}));
  EXPECT_FALSE(std::filesystem::exists(at("run")));
}

TEST_F(Mixers, CheckPassesWithNoRwkvLayer) {
  const Outcome outcome =
      command({"check", "tiny.yaml", "model.layers=2", "model.mixers=[gdn2,gated_deltanet]"});
  EXPECT_TRUE(succeeded(outcome));
  EXPECT_TRUE(mentions(outcome.out, {"blocks.0.att.A_log", "blocks.1.att.conv1d.weight"}));
}

}  // namespace
}  // namespace rwkvtrain::test
