// How a model's chat style is told and kept, and the limits on a record. tests/consumers runs the
// exported chat templates.

#include "base/files.h"
#include "model/io/safetensors.h"
#include "tests/support/file_formats.h"
#include "tests/trainer/tiny_run.h"

namespace rwkvtrain::test {
namespace {

class Chats : public TinyRun {
 protected:
  void write_model(const std::string& name) const {
    write_safetensors(at(name), random_model({2, 64, 64, 257, 24, {3, 4, 5, 6}}).tensors);
  }

  Outcome chat(const std::string& model, const Words& more = {}) const {
    return command(Words{"generate", model, "--chat", "--prompt=q", "--tokens=1", "--device=cpu"} +
                   more);
  }

  // Token 0 and "User: q\n\nAssistant:" are 20 tokens.
  const Words g1_{"chat style: g1", "prefill: 37 tokens"};
  const Words plain_{"prefill: 20 tokens"};
};

TEST_F(Chats, AReleaseIsToldByItsName) {
  const std::string g1 = "rwkv7-g1a-0.1b-20250728-ctx4096.safetensors";
  const std::string world = "RWKV-x070-World-0.1B-v2.8.safetensors";
  for (const char* name : {g1.c_str(), world.c_str(), "big1-g100.safetensors"}) write_model(name);
  EXPECT_TRUE(succeeded(chat(g1), g1_));
  const Outcome reasoned = chat(g1, {"--think"});
  EXPECT_TRUE(succeeded(reasoned, {"prefill: 27 tokens"}));
  EXPECT_TRUE(reasoned.out.starts_with("<think")) << reasoned.out;
  EXPECT_TRUE(succeeded(chat(world), plain_));
  EXPECT_TRUE(failed(chat(world, {"--think"}), 2, {"--think", "World"}));
  EXPECT_TRUE(succeeded(chat("big1-g100.safetensors"), plain_));
}

TEST_F(Chats, AReleasedFolderIsToldByItsSourceOrElseItsTemplate) {
  write_model("model.safetensors");
  ASSERT_TRUE(succeeded(command({"export", "model.safetensors", "--output", "ours"})));
  std::filesystem::create_directory(at("RWKV7"));
  std::filesystem::copy(at("ours/config.json"), at("RWKV7"));
  write_safetensors(at("RWKV7/model.safetensors"),
                    read_safetensors(at("ours/model.safetensors")).tensors);
  EXPECT_TRUE(succeeded(chat("RWKV7"), plain_));
  write_text(at("RWKV7/chat_template.jinja"), "{{ 'Assistant: <think' }}");
  EXPECT_TRUE(succeeded(chat("RWKV7/"), g1_));
  write_text(at("RWKV7/release-manifest.json"), R"({"source": {"filename": "RWKV-World.pth"}})");
  EXPECT_TRUE(succeeded(chat("RWKV7"), {"chat style: world"}));
}

TEST_F(Chats, TheStyleOutlastsTrainingAndEveryExport) {
  write_model("rwkv7-g1.safetensors");
  write_text(at("chats.jsonl"), R"({"prompt": "q", "completion": "a"})");
  ASSERT_TRUE(succeeded(command({"prepare", "chats.jsonl", "--output", "chats"})));
  const Words tune{"finetune",        "model.load=rwkv7-g1.safetensors",
                   "run.device=cpu",  "train.steps=1",
                   "train.batch=1",   "optimizer.warmup_steps=0",
                   "data.context=32", "validation.sample=null"};
  ASSERT_TRUE(succeeded(command(tune + Words{"run.dir=text", "data.train=tiny.yaml"})));
  ASSERT_TRUE(succeeded(command(tune + Words{"run.dir=tuned", "data.train=chats"})));
  EXPECT_TRUE(succeeded(chat("text"), g1_));
  const Words tuned = plain_ + Words{"chat style: tuned"};
  EXPECT_TRUE(succeeded(chat("tuned"), tuned));
  for (const std::string format : {".pth", ".safetensors", ""}) {
    ASSERT_TRUE(succeeded(command({"export", "text", "--output", "world" + format})));
    EXPECT_TRUE(succeeded(chat("world" + format), g1_));
    ASSERT_TRUE(succeeded(command({"export", "tuned", "--output", "g1" + format})));
    EXPECT_TRUE(succeeded(chat("g1" + format), tuned));
  }
  const std::string skips = R"(plain_opening = ' <think></think>)";
  EXPECT_NE(read_text(at("world/tokenizer_config.json")).find(skips), std::string::npos);
  EXPECT_EQ(read_text(at("g1/tokenizer_config.json")).find(skips), std::string::npos);
}

TEST_F(Chats, AHugeRecordOfBracketsIsRefusedWithinLimitsOnMemoryAndTime) {
#ifdef __SANITIZE_ADDRESS__
  const std::string limits = "ulimit -t 60";  // the sanitizer reserves terabytes
#else
  const std::string limits = "ulimit -t 10 -d 600000";
#endif
  const auto prepare = [&](const std::string& value) {
    write_text(at("in.jsonl"), R"({"text": "a", "more": )" + value + "}\n");
    const std::string line = limits + "; exec \"$0\" prepare in.jsonl --output out --threads 2";
    return Process({.arguments = {"-c", line, trainer_executable().string()},
                    .folder = at(""),
                    .program = "/bin/bash"})
        .wait();
  };
  constexpr size_t kHalf = 30'000'000;
  EXPECT_TRUE(failed(prepare(std::string(kHalf, '[') + std::string(kHalf, ']')), 2,
                     {"in.jsonl line 1 ", "limit of 200"}));
  std::string flat = "[],";
  while (flat.size() < kHalf) flat += flat;
  EXPECT_TRUE(failed(prepare("[" + flat + "]"), 2, {"limit of 4,000,000"}));
  EXPECT_TRUE(succeeded(prepare(std::string(199, '[') + std::string(199, ']'))));
}

}  // namespace
}  // namespace rwkvtrain::test
