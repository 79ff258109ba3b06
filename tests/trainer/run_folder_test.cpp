// Whose run a folder holds, what else it may hold, and which of its checkpoints a name stands for.

#include "tests/trainer/tiny_run.h"
#include "trainer/run/heartbeat.h"

namespace rwkvtrain::test {
namespace {

namespace fs = std::filesystem;

class DefaultFolder : public TinyRun {
 protected:
  // tiny.yaml without its run.dir, and with this peak rate.
  void write_config(const std::string& path, const std::string& lr) const {
    std::string text = read_text(at("tiny.yaml"));
    text.erase(text.find("dir: run, "), 10);
    text.replace(text.find("1e-2"), 4, lr);
    fs::create_directories(at(path).parent_path());
    write_text(at(path), text);
  }

  testing::AssertionResult resumes(const std::string& config, int step, const Words& more = {}) {
    return succeeded(command(Words{config, "run.stop_after=" + std::to_string(step + 1)} + more),
                     {"resuming at step " + std::to_string(step)});
  }
};

TEST_F(DefaultFolder, BelongsToTheConfigThatMadeIt) {
  write_config("a/train.yaml", "1e-2");
  write_config("b/train.yaml", "1e-2");
  ASSERT_TRUE(succeeded(command({"a/train.yaml", "run.stop_after=1"})));
  const auto before = contents("runs");
  const Words refusal{"runs/train", "b/train.yaml", "the run of a/train.yaml", "run.dir="};
  EXPECT_TRUE(failed(command({"b/train.yaml"}), 2, refusal));
  EXPECT_TRUE(contents("runs") == before);

  // Naming the folder resumes it, and does not take it over.
  EXPECT_TRUE(resumes("b/train.yaml", 1, {"run.dir=runs/train"}));
  EXPECT_TRUE(resumes("runs/train/config.yaml", 2));
  EXPECT_TRUE(failed(command({"b/train.yaml"}), 2, refusal));
  EXPECT_TRUE(resumes(at("b/../a/train.yaml"), 3));
}

TEST_F(DefaultFolder, FollowsAnEditAndAMove) {
  write_config("a/train.yaml", "1e-2");
  write_config("b/train.yaml", "3e-2");
  ASSERT_TRUE(succeeded(command({"a/train.yaml", "run.stop_after=1"})));
  write_config("a/train.yaml", "2e-2");
  EXPECT_TRUE(resumes("a/train.yaml", 1, {"optimizer.beta2=0.9"}));
  fs::rename(at("a"), at("c"));
  EXPECT_TRUE(failed(command({"b/train.yaml"}), 2, {"optimizer.lr is 0.03", "has 0.02"}));
  EXPECT_TRUE(resumes("c/train.yaml", 2));
  write_config("a/train.yaml", "2e-2");
  EXPECT_TRUE(failed(command({"a/train.yaml"}), 2, {"the run of c/train.yaml"}));

  fs::create_directory(at("copy"));
  for (const char* name : {"c", "runs"}) {
    fs::copy(at(name), at("copy") / name, fs::copy_options::recursive);
  }
  write_config("copy/c/train.yaml", "4e-2");
  EXPECT_TRUE(succeeded(run_trainer({"c/train.yaml"}, at("copy")), {"resuming at step 3"}));
}

TEST_F(DefaultFolder, OfAPresetOpensOnlyForItsUneditedCopy) {
  const Words quick{"run.device=cpu", "model.layers=1", "train.batch=1", "data.context=8"};
  ASSERT_TRUE(succeeded(command(Words{"small", "run.stop_after=1"} + quick)));
  write_config("small.yaml", "1e-2");
  EXPECT_TRUE(failed(command({"small.yaml"}), 2, {"the run of the preset small"}));
  EXPECT_TRUE(resumes(source_dir() / "configs/small.yaml", 1, quick));
  EXPECT_TRUE(resumes("small", 2, quick));
}

TEST_F(DefaultFolder, WithoutARecordedOwnerGoesToAConfigWithItsSettings) {
  fs::copy(source_dir() / "tests/trainer/format-1", at(""), fs::copy_options::recursive);
  std::string text = read_text(at("run/config.yaml"));
  const size_t dir = text.find("  dir:");
  text.erase(dir, text.find('\n', dir) - dir);
  write_text(at("train.yaml"), text);
  fs::create_directories(at("runs"));
  fs::rename(at("run"), at("runs/train"));
  fs::create_directories(at("b"));
  write_text(at("b/train.yaml"), text.replace(text.find("lr: 0.01"), 8, "lr: 0.02"));

  EXPECT_TRUE(failed(command({"b/train.yaml"}), 2, {"other settings", "optimizer.lr is 0.02"}));
  EXPECT_TRUE(resumes("train.yaml", 6, {"train.steps=20", "optimizer.lr_final=0"}));
  EXPECT_TRUE(failed(command({"b/train.yaml"}), 2, {"the run of train.yaml"}));
}

TEST(FolderHeartbeat, IsHeardWhileItsHolderLives) {
  const TemporaryFolder folder;
  write_text(folder / "lock", "");
  const Heartbeat holder(folder / "lock");
  EXPECT_TRUE(Heartbeat::is_heard(folder / "lock"));
}

using UsersFiles = TinyRun;

TEST_F(UsersFiles, StayWhereTheyAreThroughAStartAndAResume) {
  ASSERT_TRUE(succeeded(train({"run.dir=other", "run.seed=2", "run.stop_after=2"})));
  const std::string events = "tensorboard/events.out.tfevents.rwkvtrain.000001";
  std::map<std::string, std::string> files{{"config.yaml", read_text(at("tiny.yaml"))},
                                           {"best", "mine"},
                                           {"tokens/notes.txt", "mine"},
                                           {events + ".bak", "mine"},
                                           {"tensorboard/events.out.tfevents.1.host", "mine"},
                                           {"checkpoints/.unfinished-thoughts", "mine"},
                                           {"checkpoints/notes/step-00000001", "mine"}};
  const auto place_files = [&] {
    for (const auto& [name, text] : files) {
      fs::create_directories(at("run/" + name).parent_path());
      write_text(at("run/" + name), text);
    }
  };
  place_files();
  const Words often{"run/config.yaml", "checkpoint.every=1", "checkpoint.keep=1"};
  ASSERT_TRUE(succeeded(command(often + Words{"run.stop_after=5"}), {"config.resolved.yaml"}));

  files["checkpoints/step-00000001/model.pth"] = "mine";
  files["checkpoints/step-00000005/exported.gguf"] = "mine";
  place_files();
  fs::rename(at("other/checkpoints/step-00000002"), at("run/checkpoints/step-00000002"));
  fs::rename(at("run/checkpoints/step-00000004"), at("archived"));
  fs::create_directory_symlink(at("archived"), at("run/checkpoints/step-00000004"));
  ASSERT_TRUE(succeeded(command(often), {"exported.gguf was put into it"}));

  for (const auto& [name, text] : files) EXPECT_EQ(read_text(at("run/" + name)), text) << name;
  EXPECT_EQ(checkpoints(), (Words{".unfinished-thoughts", "notes", "step-00000001", "step-00000002",
                                  "step-00000004", "step-00000005", "step-00000012"}));
  EXPECT_TRUE(succeeded(command({"run/config.resolved.yaml"}), {"already finished"}));
}

TEST_F(UsersFiles, EditsToTheRunsOwnAreCopiedBeforeTheyAreLost) {
  ASSERT_TRUE(succeeded(train({"run.stop_after=2"})));
  write_text(at("run/metrics.jsonl"), read_text(at("run/metrics.jsonl")) + "{\"ste");
  ASSERT_TRUE(succeeded(train({"run.stop_after=3"})));
  EXPECT_FALSE(fs::exists(at("run/config.earlier.yaml")));
  EXPECT_FALSE(fs::exists(at("run/metrics.earlier.jsonl")));

  const std::string config = read_text(at("run/config.yaml")) + "# try a lower rate\n";
  const std::string lines = read_text(at("run/metrics.jsonl")) + "{\"step\": 9, \"score\": 1}\n";
  write_text(at("run/config.yaml"), config);
  write_text(at("run/metrics.jsonl"), lines);
  ASSERT_TRUE(succeeded(train()));
  EXPECT_EQ(read_text(at("run/config.earlier.yaml")), config);
  EXPECT_EQ(read_text(at("run/metrics.earlier.jsonl")), lines);
  EXPECT_EQ(metrics().size(), 12U);
}

TEST_F(UsersFiles, AStartWithoutCheckpointsKeepsTheEarlierEventsAndConfig) {
  ASSERT_TRUE(succeeded(train()));
  const std::string name = "events.out.tfevents.rwkvtrain.000001";
  const std::string events = read_text(at("run/tensorboard/" + name));
  const std::string config = read_text(at("run/config.yaml"));
  fs::rename(at("run/checkpoints"), at("archive"));
  ASSERT_TRUE(succeeded(train({"run.stop_after=1"})));
  EXPECT_FALSE(events.empty());
  EXPECT_EQ(read_text(at("run/tensorboard/events.earlier/" + name)), events);
  EXPECT_EQ(read_text(at("run/config.earlier.yaml")), config);
}

class ModelNames : public TinyRun {
 protected:
  Outcome evaluate(const std::string& model) const {
    return command({"eval", model, "--data", "builtin:sample-validation", "--windows", "2",
                    "--device", "cpu"});
  }
};

TEST_F(ModelNames, BestIsTheCheckpointWithTheLowestValidationLoss) {
  // Learning one text makes the other ever less likely, so the best comes early.
  write_text(at("a.txt"), std::string(500, 'a'));
  write_text(at("b.txt"), std::string(500, 'b'));
  ASSERT_TRUE(succeeded(train({"data.train=a.txt", "data.validation=b.txt", "train.steps=30",
                               "validation.every=3", "checkpoint.best=yes"})));
  const std::string best = "run/checkpoints/" + checkpoints().front();
  ASSERT_LT(best, "run/checkpoints/step-00000010");

  const Outcome newest = evaluate("run");
  ASSERT_TRUE(succeeded(newest, {"newest checkpoint, of step 30", "give run/best"}));
  EXPECT_NE(newest.out, evaluate(best).out);
  for (const char* name : {"run/best", "run/best/"})
    EXPECT_EQ(evaluate(name).out, evaluate(best).out);
  ASSERT_TRUE(succeeded(train({"run.dir=tuned", "model.load=run/best", "train.steps=1"}), {best}));

  fs::remove_all(at(best));
  EXPECT_TRUE(failed(evaluate("run/best"), 2, {best, "gone"}));
  EXPECT_TRUE(failed(evaluate("tuned/best"), 2, {"no best checkpoint", "checkpoint.best"}));
}

TEST_F(ModelNames, BestOpensARunOfFormatVersion1) {
  fs::copy(source_dir() / "tests/trainer/format-1", at(""), fs::copy_options::recursive);
  EXPECT_TRUE(succeeded(evaluate("run/best"), {"step-00000006"}));
  EXPECT_FALSE(mentions(evaluate("run").err, {"newest"}));
}

TEST_F(ModelNames, AFolderWithOnlyAnAdapterIsNamedSo) {
  const std::vector<Words> folders{
      {"adapter_config.json"},
      {"adapter_model.safetensors"},
      {"adapter_config.json", "adapter_model.bin", "config.json", "training_args.bin"}};
  for (const Words& names : folders) {
    fs::remove_all(at("lora"));
    fs::create_directory(at("lora"));
    for (const std::string& name : names) write_text(at("lora/" + name), "{}");
    EXPECT_TRUE(failed(evaluate("lora"), 2, {"lora holds an adapter"}));
  }
}

}  // namespace
}  // namespace rwkvtrain::test
