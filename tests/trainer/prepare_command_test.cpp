#include <sys/stat.h>

#include <csignal>

#include "tests/data/vocabulary.h"
#include "tests/trainer/tiny_run.h"

namespace rwkvtrain::test {
namespace {

namespace fs = std::filesystem;

using PrepareCommand = TinyRun;

TEST_F(PrepareCommand, ChatsAreTrainedAndScoredOnTheirReplies) {
  std::string chats = "broken\n";
  for (char letter = 'a'; letter < 'a' + 20; ++letter) {
    chats += std::string(R"({"instruction": "pin)") + letter +
             R"(", "output": "pong"})"
             "\n";
  }
  write_text(at("chats.jsonl"), chats);
  const Words words{"prepare", "chats.jsonl", "--output", "data/chats", "--validation", "0.2"};
  EXPECT_TRUE(failed(command(words), 2, {"chats.jsonl line 1 ", "--skip-broken"}));
  EXPECT_TRUE(failed(command(words + Words{"--seed", "-1"}), 2, {"--seed is -1"}));
  const Outcome prepared = command(words + Words{"--skip-broken", "--json"});
  ASSERT_TRUE(succeeded(prepared, {"skipped 1 broken record"}));
  const Numbers counts = numbers_in(prepared.out);
  EXPECT_EQ(counts.at("/counted_tokens"), 16 * 8);
  EXPECT_EQ(counts.at("/validation/documents"), 4);
  EXPECT_EQ(counts.at("/skipped_records"), 1);

  // At this context, some micro-batches have no target that counts.
  const Words data{"data.train=data/chats", "data.validation=data/chats-val", "data.context=8",
                   "train.micro_batch=1"};
  ASSERT_TRUE(succeeded(train(data), {"with a loss mask"}));
  EXPECT_LT(metrics().back().at("/validation_loss"), metrics().front().at("/loss"));
  const Outcome scored = command(
      {"eval", "run", "--data", "data/chats-val", "--context", "119", "--device", "cpu", "--json"});
  EXPECT_EQ(numbers_in(scored.out).at("/tokens"), 4 * 8);

  fs::remove(at("data/chats.mask"));
  EXPECT_TRUE(failed(train(data + Words{"train.steps=13"}), 2, {"cannot resume", "data.train"}));
}

TEST_F(PrepareCommand, ReadsStandardInput) {
  const Outcome piped =
      Process({.arguments = {"-c", R"(echo '{"text": "abc"}' | "$0" prepare - --output out)",
                             trainer_executable()},
               .folder = at(""),
               .program = "/bin/sh"})
          .wait();
  EXPECT_EQ(piped.out, "out: 4 tokens in 1 document\n") << piped.err;
}

TEST_F(PrepareCommand, ASignalLeavesNoOutput) {
  ASSERT_EQ(mkfifo(at("pipe").c_str(), 0600), 0);
  Process process({.arguments = {"prepare", "pipe", "--output", "data/out"}, .folder = at("")});
  ASSERT_TRUE(process.wait_until([&] { return fs::exists(at("data/out.rwkvtrain.partial/new")); }));
  process.signal(SIGTERM);
  EXPECT_TRUE(failed(process.wait(), 1, {"nothing was written"}));
  EXPECT_TRUE(fs::is_empty(at("data")));
}

TEST_F(PrepareCommand, ARunRemembersItsTokenizer) {
  const Words words{"data.tokenizer=vocab.txt", "model.vocab_size=264"};
  EXPECT_TRUE(failed(train(words), 2, {"vocab.txt", "does not exist"}));
  write_text(at("vocab.txt"), small_vocabulary());
  ASSERT_TRUE(succeeded(train(words + Words{"run.dir=whole"})));
  ASSERT_TRUE(succeeded(train(words + Words{"run.stop_after=4"})));
  EXPECT_EQ(read_text(at("run/tokenizer.txt")), small_vocabulary());

  fs::remove(at("vocab.txt"));
  ASSERT_TRUE(succeeded(train(words + Words{"run.stop_after=8"}), {"run/tokenizer.txt"}));
  ASSERT_TRUE(succeeded(train({"model.vocab_size=264"})));
  EXPECT_TRUE(same_bits("run", "whole"));
  const Outcome scored = command({"eval", "run", "--data", "builtin:sample-validation", "--windows",
                                  "6", "--device", "cpu", "--json"});
  ASSERT_TRUE(succeeded(scored));
  EXPECT_NEAR(numbers_in(scored.out).at("/loss"), metrics().back().at("/validation_loss"), 1e-5);
}

}  // namespace
}  // namespace rwkvtrain::test
