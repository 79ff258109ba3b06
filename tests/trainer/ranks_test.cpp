// Several ranks on the CPU: what they compute, and how they start.

#include <csignal>
#include <thread>

#include "data/corpus/sample.h"
#include "model/io/safetensors.h"
#include "tests/trainer/ranks_run.h"
#include "trainer/dist/tcp.h"

namespace rwkvtrain::test {
namespace {

namespace fs = std::filesystem;

class CpuRanks : public RanksRun {
 protected:
  // Seven windows and micro-batches of two divide by nothing, and clipping is at work.
  const Words uneven_{"model.layers=2",       "train.batch=6",           "train.micro_batch=2",
                      "validation.windows=7", "optimizer.grad_clip=0.5", "optimizer.lr=3e-3"};

  // Losses are near 5, so this is within 1e-5 of each.
  testing::AssertionResult same_losses(const std::string& run, const std::string& other) const {
    const auto losses = follows(run, other, {"/loss", "/validation_loss"}, 1.5e-6);
    return losses ? follows(run, other, {"/grad_norm", "/tokens", "/skipped"}, 1e-5) : losses;
  }

  std::vector<Outcome> pair(const Words& first, const Words& second) const {
    const std::string port = free_port();
    return finish(start({as_rank(0, 2, port, first), as_rank(1, 2, port, second)}));
  }
};

TEST_F(CpuRanks, GiveTheLossesOfOne) {
  ASSERT_TRUE(succeeded(train(uneven_ + Words{"run.dir=1"})));
  for (const std::string ranks : {"2", "3"}) {
    const Outcome outcome = finish_alone(uneven_ + Words{"run.dir=" + ranks, "--ranks", ranks});
    ASSERT_TRUE(succeeded(outcome, {"on each of " + ranks + " ranks"}));
    EXPECT_EQ(outcome.err.find("finished at"), outcome.err.rfind("finished at")) << outcome.err;
    EXPECT_TRUE(same_losses(ranks, "1"));
  }
}

TEST_F(CpuRanks, ShareOutMuonAndResumeItOnAnotherNumber) {
  const Words muon = uneven_ + Words{"optimizer.name=muon"};
  ASSERT_TRUE(succeeded(train(muon + Words{"run.dir=1"})));
  ASSERT_TRUE(succeeded(finish_alone(muon + Words{"run.stop_after=5", "--ranks", "3"})));
  ASSERT_TRUE(succeeded(finish_alone(muon + Words{"--ranks", "2"}), {"resuming"}));
  EXPECT_TRUE(same_losses("run", "1"));
}

TEST_F(CpuRanks, StopOnASignalWhileOneHasYetToCome) {
  const std::string port = free_port();
  const Processes two_of_three =
      start({as_rank(0, 3, port, uneven_), as_rank(1, 3, port, uneven_)});
  std::this_thread::sleep_for(std::chrono::seconds(2));  // it logs nothing to wait for
  two_of_three[1]->signal(SIGTERM);
  const std::vector<Outcome> outcomes = finish(two_of_three);
  EXPECT_TRUE(succeeded(outcomes[0], {"before all ranks had met"}));
  EXPECT_TRUE(succeeded(outcomes[1]));
}

TEST_F(CpuRanks, NormaliseOverAllTargetsAndSkipTheSameSteps) {
  // Documents of different lengths leave each rank another number of targets.
  std::string texts;
  for (size_t i = 0; i < 12; ++i) {
    const std::string name = "text" + std::to_string(i) + ".txt";
    write_text(at(name), std::string("the quick brown fox jumps").substr(i, 2 + i * 5 % 13));
    texts += (i > 0 ? "," : "") + name;
  }
  const Words settings =
      uneven_ +
      Words{"data.train=[" + texts + "]", "data.order=documents",    "train.steps=30",
            "optimizer.lr=1e-6",          "optimizer.lr_final=1e-6", "optimizer.skip_spikes=1.01",
            "run.max_bad_steps=100"};
  ASSERT_TRUE(succeeded(train(settings + Words{"run.dir=1"}), {"is a spike"}));
  ASSERT_TRUE(succeeded(finish_alone(settings + Words{"--ranks", "3"})));
  EXPECT_TRUE(same_losses("run", "1"));
}

TEST_F(CpuRanks, HonourALossMaskThatLeavesSomeRanksNoTarget) {
  std::string chats;
  for (size_t i = 0; i < 20; ++i) {
    chats += R"({"messages": [{"role": "user", "content": ")" + std::string(3 * i + 1, 'q') +
             R"("}, {"role": "assistant", "content": "an answer"}]})" + "\n";
  }
  write_text(at("chats.jsonl"), chats);
  ASSERT_TRUE(
      succeeded(command({"prepare", "chats.jsonl", "--output", "chats", "--tokenizer", "bytes"})));
  const Words settings =
      uneven_ + Words{"data.train=chats", "data.validation=chats", "data.order=sequential"};
  ASSERT_TRUE(succeeded(train(settings + Words{"run.dir=1"}), {"with a loss mask"}));
  ASSERT_TRUE(succeeded(finish_alone(settings + Words{"--ranks", "3"})));
  EXPECT_TRUE(same_losses("run", "1"));
}

TEST_F(CpuRanks, ReadAPackedMixtureAsOneDoesAndResumeIt) {
  std::string chats;
  for (size_t i = 0; i < 9; ++i) {
    chats += R"({"instruction": ")" + std::string(i + 1, 'q') + R"(", "output": "so"})" + "\n";
  }
  write_text(at("chats.jsonl"), chats);
  ASSERT_TRUE(succeeded(command({"prepare", "chats.jsonl", "--output", "chats"})));
  const Words settings =
      uneven_ + Words{"data.train=[chats, builtin:sample]", "data.weights=[2, 1]",
                      "data.validation=chats", "data.order=packed", "data.context=60"};
  ASSERT_TRUE(succeeded(
      train(settings + Words{"run.dir=1"}),
      {"66.7% from chats", "33.3% from builtin:sample", "5 rows with 13.0% padding; 9.60 epochs by",
       "chats has run out, and its epoch 3", "read 9.60 epochs of chats"}));
  ASSERT_TRUE(succeeded(finish_alone(settings + Words{"run.dir=3", "--ranks", "3"})));
  EXPECT_TRUE(same_losses("3", "1"));
  const Outcome eval = command(
      {"eval", "1", "--data", "chats", "--packed", "--windows", "7", "--device", "cpu", "--json"});
  EXPECT_NEAR(numbers_in(eval.out).at("/loss"), metrics("1").back().at("/validation_loss"), 1e-6);

  ASSERT_TRUE(succeeded(train(settings + Words{"run.stop_after=5"})));
  EXPECT_TRUE(
      failed(train(settings + Words{"data.weights=[1, 1]"}), 2, {"data.weights is [1, 1]"}));
  ASSERT_TRUE(succeeded(train(settings), {"resuming at step 5"}));
  EXPECT_TRUE(same_bits("run", "1"));
}

TEST_F(CpuRanks, CarryTheirRowsStatesThroughCheckpoints) {
  write_text(at("text.txt"), std::string(sample_training_text().substr(0, 6 * 16 * 7)));
  const Words settings = uneven_ + Words{"data.train=text.txt", "data.order=sequential",
                                         "train.carry_state=true", "optimizer.lr=1e-2"};
  ASSERT_TRUE(succeeded(train(settings + Words{"run.dir=1"}), {"step 8: the data has run out"}));
  ASSERT_TRUE(succeeded(train(settings + Words{"run.dir=plain", "run.stop_after=5"})));
  EXPECT_TRUE(failed(train(settings + Words{"run.dir=plain", "train.batch=3"}), 2,
                     {"train.batch is 3", "train.carry_state"}));
  ASSERT_TRUE(succeeded(train(settings + Words{"run.dir=plain"}), {"resuming at step 5"}));
  EXPECT_TRUE(same_bits("plain", "1"));

  ASSERT_TRUE(succeeded(finish_alone(settings + Words{"--ranks", "2", "run.stop_after=3"})));
  ASSERT_TRUE(succeeded(finish_alone(settings + Words{"--ranks", "3", "run.stop_after=9"})));
  ASSERT_TRUE(succeeded(train(settings), {"resuming at step 9"}));
  EXPECT_TRUE(same_losses("run", "1"));
}

TEST_F(CpuRanks, MayOutnumberTheTensors) {
  const Words settings{"train.batch=20", "train.steps=2"};
  ASSERT_TRUE(succeeded(train(settings + Words{"run.dir=1"})));
  ASSERT_TRUE(succeeded(finish_alone(settings + Words{"--ranks", "20", "run.stop_after=1"})));
  EXPECT_TRUE(read_safetensors(at("run/checkpoints/step-00000001/optimizer-00019.safetensors"))
                  .tensors.empty());
  ASSERT_TRUE(succeeded(train(settings)));
  EXPECT_TRUE(same_losses("run", "1"));
}

TEST_F(CpuRanks, ResumeOnAnyOtherNumber) {
  ASSERT_TRUE(succeeded(train(uneven_ + Words{"run.dir=1"})));
  ASSERT_TRUE(succeeded(finish_alone(uneven_ + Words{"--ranks", "2", "run.stop_after=3"})));
  ASSERT_TRUE(succeeded(finish_alone(uneven_ + Words{"--ranks", "3", "run.stop_after=6"}),
                        {"resuming at step 3", "the number of ranks was 2 and is 3"}));
  ASSERT_TRUE(succeeded(train(uneven_ + Words{"run.stop_after=9"}), {"resuming at step 6"}));
  ASSERT_TRUE(succeeded(finish_alone(uneven_ + Words{"--ranks", "2"}), {"resuming at step 9"}));
  EXPECT_TRUE(same_losses("run", "1"));
  EXPECT_TRUE(succeeded(finish_alone(uneven_ + Words{"--ranks", "3"}), {"already finished"}));
}

TEST_F(CpuRanks, SaveOneWholeModelThatDoesNotDependOnTheirNumber) {
  ASSERT_TRUE(succeeded(train(uneven_ + Words{"run.dir=1", "run.stop_after=0"})));
  ASSERT_TRUE(succeeded(finish_alone(uneven_ + Words{"--ranks", "3", "run.stop_after=0"})));
  const std::string folder = "/checkpoints/step-00000000/";
  EXPECT_TRUE(read_text(at("run" + folder + "model.safetensors")) ==
              read_text(at("1" + folder + "model.safetensors")));
  EXPECT_EQ(contents("run" + folder).size(), 5U);  // and the manifest, and three shards
}

TEST_F(CpuRanks, FallBackWhenOneShardIsLost) {
  ASSERT_TRUE(succeeded(finish_alone({"--ranks", "2", "run.dir=whole"})));
  ASSERT_TRUE(succeeded(finish_alone({"--ranks", "2", "run.stop_after=8"})));
  ASSERT_TRUE(fs::remove(at("run/checkpoints/step-00000008/optimizer-00001.safetensors")));
  ASSERT_TRUE(succeeded(finish_alone({"--ranks", "2"}), {"is missing", "resuming at step 4"}));
  EXPECT_TRUE(same_bits("run", "whole"));
}

TEST_F(CpuRanks, ComeFromEachLaunchersVariables) {
  ASSERT_TRUE(succeeded(finish_alone({"--ranks", "2", "run.dir=own"})));
  const std::vector<Words> launchers{{"RANK", "WORLD_SIZE"},
                                     {"SLURM_PROCID", "SLURM_NTASKS"},
                                     {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                     {"PMI_RANK", "PMI_SIZE"}};
  for (const Words& names : launchers) {
    std::vector<Launch> ranks(2, launch({"run.dir=" + names[0]}));
    // Under torchrun the ranks meet one port above MASTER_PORT, which is its own.
    const bool torchrun = names[0] == "RANK";
    const std::string port = std::to_string(std::stoi(free_port()) - (torchrun ? 1 : 0));
    for (size_t rank = 0; rank < 2; ++rank) {
      ranks[rank].environment = {names[0] + "=" + std::to_string(rank), names[1] + "=2",
                                 "MASTER_ADDR=127.0.0.1", "MASTER_PORT=" + port};
      if (torchrun) ranks[rank].environment.emplace_back("TORCHELASTIC_RUN_ID=none");
    }
    const std::vector<Outcome> outcomes = finish(start(ranks));
    EXPECT_TRUE(succeeded(outcomes[0], {"on each of 2 ranks"}));
    EXPECT_TRUE(succeeded(outcomes[1]));
    EXPECT_EQ(outcomes[1].err, "");
    EXPECT_TRUE(same_bits(names[0], "own"));
  }
}

TEST_F(CpuRanks, ABatchScriptAloneIsOneProcess) {
  Launch script = launch();
  script.environment = {"SLURM_PROCID=0", "SLURM_NTASKS=8", "MASTER_ADDR="};
  EXPECT_TRUE(succeeded(finish(start({script}))[0], {"finished"}));
  script = launch({"run.dir=two", "--ranks", "2"});
  script.environment = {"SLURM_PROCID=0", "SLURM_NTASKS=2", "MASTER_ADDR=127.0.0.1"};
  EXPECT_TRUE(succeeded(finish(start({script}))[0], {"on each of 2 ranks", "finished"}));
}

TEST_F(CpuRanks, BadOptionsAndVariablesAreRefused) {
  EXPECT_TRUE(failed(train({"--ranks", "3"}), 2, {"train.batch is 4", "3 or 6"}));
  EXPECT_TRUE(failed(train({"--ranks", "5"}), 2, {"train.batch is 4", "Set it to 5"}));
  EXPECT_TRUE(failed(train({"--ranks", "0"}), 2, {"--ranks is 0"}));
  EXPECT_TRUE(failed(train({"--ranks", "2", "--gpus", "2"}), 2, {"both"}));
  EXPECT_TRUE(failed(finish_alone({"--ranks", "2", "data.train=absent"}), 2, {"absent"}));

  const std::vector<Socket> taken = listen_at("127.0.0.1", 0);
  const std::string port = std::to_string(port_of(taken[0]));
  const auto alone = [](const Launch& rank) { return finish(start({rank}))[0]; };
  EXPECT_TRUE(failed(alone(as_rank(0, 2, port, {})), 2, {"in use", "MASTER_PORT"}));
  EXPECT_TRUE(failed(alone(as_rank(0, 2, "", {})), 2, {"MASTER_PORT is not set"}));
  EXPECT_TRUE(failed(alone(as_rank(2, 2, port, {})), 2, {"RANK is '2'", "0 to 1"}));
  EXPECT_TRUE(failed(alone(as_rank(0, 2, port, {"--ranks", "4"})), 2, {"one of 2", "asks for 4"}));
  EXPECT_TRUE(failed(alone(as_rank(0, 2, port, {"--ranks", "2"})), 2, {"one of 2", "asks for 2"}));
  EXPECT_FALSE(fs::exists(at("run")));
}

TEST_F(CpuRanks, ThatDifferAreRefusedAtTheStart) {
  write_text(at("other.txt"), std::string(4000, 'x'));
  const std::vector<std::pair<Words, Words>> cases{
      {{"optimizer.lr=0.5"}, {"optimizer.lr is 0.5 on rank 1", "0.01 on rank 0"}},
      {{"data.train=other.txt"}, {"data.train is 4,001 tokens", "on rank 1"}},
      {{"data.validation=null"}, {"data.validation is not set on rank 1"}},
      {{"data.train=absent"}, {"rank 1: ", "absent"}}};
  for (const auto& [overrides, parts] : cases) {
    const std::vector<Outcome> outcomes = pair({}, overrides);
    EXPECT_TRUE(failed(outcomes[0], 2, parts));
    EXPECT_EQ(outcomes[1].status, 2);
    EXPECT_FALSE(fs::exists(at("run")));
  }
}

TEST_F(CpuRanks, ThatCountDifferentlyAreRefused) {
  const std::string port = free_port();
  for (const Outcome& outcome : finish(start({as_rank(0, 2, port, {}), as_rank(1, 4, port, {})}))) {
    EXPECT_TRUE(failed(outcome, 2, {"rank 1 was started as one of 4"}));
  }
}

TEST_F(CpuRanks, HoldTheMemoryThatWasPlanned) {
  const Outcome plan = command(Words{"plan", "tiny.yaml", "--ranks", "3", "--json"} + uneven_);
  const Outcome bench =
      command(Words{"bench", "tiny.yaml", "--ranks", "3", "--json", "--steps", "1"} + uneven_);
  ASSERT_TRUE(succeeded(plan));
  ASSERT_TRUE(succeeded(bench));
  const Numbers measured = numbers_in(bench.out);
  EXPECT_EQ(numbers_in(plan.out).at("/memory_bytes"), measured.at("/peak_memory_bytes"));
  EXPECT_LE(measured.at("/timeline_ms/gradients of block 1/start"),
            measured.at("/timeline_ms/gradients of block 0/computed"));
}

TEST_F(CpuRanks, TheLargestPresetPlansOnEightH100s) {
  const std::string preset = (source_dir() / "configs/rwkv7-7.2b.yaml").string();
  const Outcome outcome = command({"plan", preset, "--gpus", "8", "--card", "h100", "--json"});
  ASSERT_TRUE(succeeded(outcome));
  const Numbers plan = numbers_in(outcome.out);
  const double parameters = plan.at("/parameters");
  EXPECT_LT(plan.at("/memory_bytes"), 80e9);
  // Bytes a parameter: bf16 and an eighth of fp32; an eighth of two moments; 7/8 of fp32 and bf16.
  EXPECT_NEAR(plan.at("/memory_parts/weights") / parameters, 2.5, 0.01);
  EXPECT_NEAR(plan.at("/memory_parts/optimizer") / parameters, 1, 0.01);
  EXPECT_NEAR(plan.at("/bytes_sent_per_step") / parameters, 5.25, 0.01);
}

}  // namespace
}  // namespace rwkvtrain::test
