// Configs that would take too much memory or time to read.

#include "tests/trainer/tiny_run.h"

namespace rwkvtrain::test {
namespace {

class ConfigLimits : public TinyRun {
 protected:
  // Plans with this config, in 20 s of CPU time and 512 MiB of heap.
  Outcome plan_under_caps(const std::string& text) const {
#ifdef __SANITIZE_ADDRESS__
    const std::string caps = "ulimit -t 20";  // the sanitizer reserves terabytes
#else
    const std::string caps = "ulimit -t 20 -d 524288";
#endif
    write_text(at("large.yaml"), text);
    return Process({.arguments = {"-c", caps + R"( && exec "$0" plan large.yaml run.device=cpu)",
                                  trainer_executable()},
                    .folder = at(""),
                    .program = "/bin/bash"})
        .wait();
  }

  static std::string repeated(const std::string& text, int times) {
    std::string all;
    for (int i = 0; i < times; ++i) all += text;
    return all;
  }
};

TEST_F(ConfigLimits, AliasesMayRepeatOneMebibyte) {
  const auto list = [](int aliases) {
    return "data:\n  train: [&a " + std::string(65'000, 'x') + repeated(",*a", aliases) + "]\n";
  };
  EXPECT_TRUE(
      failed(plan_under_caps(list(22'000)), 2, {"large.yaml line 2", "aliases", "1.00 MiB"}));
  EXPECT_TRUE(failed(plan_under_caps(list(17)), 2, {"aliases"}));
  EXPECT_TRUE(succeeded(plan_under_caps(list(16))));
}

TEST_F(ConfigLimits, AConfigMayHoldAHundredThousandValues) {
  const auto list = [](int count) { return "data:\n  train:\n" + repeated("  - a\n", count); };
  EXPECT_TRUE(failed(plan_under_caps(list(100'000)), 2, {"large.yaml", "more than 100,000"}));
  EXPECT_TRUE(succeeded(plan_under_caps(list(99'000))));
}

TEST_F(ConfigLimits, AGlobMayHaveTenThousandAlternatives) {
  const auto config = [](int pairs) {
    return "data:\n  train: '" + repeated("{a,b}", pairs) + "'\n";
  };
  EXPECT_TRUE(failed(plan_under_caps(config(23)), 2, {"braces", "10,000 alternatives"}));
  EXPECT_TRUE(succeeded(plan_under_caps(config(13))));
}

TEST_F(ConfigLimits, AliasesOfAliasesCountInFull) {
  std::string text = "k0: &k0 [~, ~]\n";
  for (int level = 1; level < 100; ++level) {
    const std::string name = "k" + std::to_string(level);
    const std::string alias = "*k" + std::to_string(level - 1);
    text += name + ": &" + name + " [" + alias + ", " + alias + "]\n";
  }
  EXPECT_TRUE(failed(plan_under_caps(text), 2, {"aliases", "limit"}));
}

}  // namespace
}  // namespace rwkvtrain::test
