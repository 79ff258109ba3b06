// The learning rate across resumes that change the schedule.

#include "trainer/run/schedule.h"

#include <random>

#include "tests/trainer/tiny_run.h"

namespace rwkvtrain::test {
namespace {

// The rates of a run, without its model.
struct RateHistory {
  Config config;
  Progress progress;
  std::vector<double> rates;

  int64_t steps_left() const {
    return total_steps(config, progress.step, progress.tokens) - progress.step;
  }

  void train(int64_t steps) {
    for (steps = std::min(steps, steps_left()); steps > 0; --steps) {
      rates.push_back(next_learning_rate(config, progress));
      ++progress.step;
      progress.tokens += config.train.batch * config.data.context;
    }
  }

  void resume(const Config& changed) {
    progress.rate_anchor = anchor_for_resume(config, changed, progress);
    config = changed;
  }
};

constexpr double kPeakRate = 3e-3;

Config schedule_of(int64_t steps, double lr_final, int64_t warmup_steps = 20) {
  Config config;
  config.train.steps = steps;
  config.optimizer.lr = kPeakRate;
  config.optimizer.lr_final = lr_final;
  config.optimizer.warmup_steps = warmup_steps;
  return config;
}

TEST(Schedule, ACooldownDecaysFromWhereTheRateIs) {
  RateHistory run{schedule_of(500, kPeakRate)};
  run.train(500);
  run.resume(schedule_of(600, 0));
  run.train(100);
  EXPECT_EQ(run.rates[500], kPeakRate);
  for (size_t step = 501; step < 600; ++step) {
    EXPECT_LT(run.rates[step], run.rates[step - 1]) << step;
    EXPECT_LT(run.rates[step - 1] - run.rates[step], 0.02 * kPeakRate) << step;
  }
  EXPECT_LT(run.rates.back(), 1e-3 * kPeakRate);
}

TEST(Schedule, AnExtensionWarmsUpAndThenIsTheLongerRuns) {
  RateHistory run{schedule_of(100, 0)};
  run.train(100);
  run.resume(schedule_of(400, 0));
  run.train(300);
  RateHistory longer{schedule_of(400, 0)};
  longer.train(400);
  EXPECT_EQ(run.rates[100], run.rates[99]);
  for (size_t step = 101; step <= 120; ++step) EXPECT_GT(run.rates[step], run.rates[step - 1]);
  for (size_t step = 120; step < 400; ++step) EXPECT_EQ(run.rates[step], longer.rates[step]);
}

TEST(Schedule, ANewPeakRateTakesEffectAtOnce) {
  RateHistory run{schedule_of(100, 0)};
  run.train(50);
  run.resume(schedule_of(60, 0));
  run.train(2);
  Config lower = schedule_of(200, 0);
  lower.optimizer.lr = 1e-3;
  run.resume(lower);
  run.train(1);
  EXPECT_EQ(run.rates.back(), learning_rate(lower.optimizer, 52, 200));
}

TEST(Schedule, NoSeriesOfChangesMakesItJumpAndNoInterruptionMovesIt) {
  std::mt19937 random(1);
  const auto pick = [&](std::initializer_list<int64_t> values) {
    return values.begin()[random() % values.size()];
  };
  for (int trial = 0; trial < 300; ++trial) {
    RateHistory run{schedule_of(200, 3e-4)};
    RateHistory interrupted = run;
    for (int change = 0; change < 6; ++change) {
      const int64_t steps = std::min(pick({1, 7, 45, 150, 1000}), run.steps_left());
      run.train(steps);
      for (int64_t step = 0; step < steps; ++step) {
        interrupted.resume(run.config);
        interrupted.train(1);
      }
      const int64_t more = pick({60, 200, 500});
      const int64_t done = run.progress.step;
      Config changed =
          schedule_of(done + more, kPeakRate * static_cast<double>(pick({0, 1, 10})) / 10,
                      pick({0, 20, done / 2, done + 20}));
      changed.train.batch = pick({8, 16, 32});
      if (pick({0, 1}) == 1) {
        changed.train.steps.reset();
        changed.train.tokens =
            run.progress.tokens + more * changed.train.batch * changed.data.context;
      }
      run.resume(changed);
      interrupted.resume(changed);
    }
    ASSERT_EQ(run.rates, interrupted.rates) << trial;
    const int64_t last_steps = run.steps_left();
    run.train(last_steps);
    // The steepest slope allowed is about that of two warm-ups of 20 steps, one upon the other.
    for (size_t step = 1; step < run.rates.size(); ++step) {
      ASSERT_NEAR(run.rates[step], run.rates[step - 1], 0.1 * kPeakRate) << trial << " " << step;
      ASSERT_GE(run.rates[step], 0);
      ASSERT_LE(run.rates[step], kPeakRate * (1 + 1e-12));
    }
    EXPECT_NEAR(run.rates.back(), run.config.optimizer.lr_final, 0.05 * kPeakRate) << trial;
  }
}

using ScheduledRun = TinyRun;

TEST_F(ScheduledRun, AChangedScheduleSurvivesAnInterruptionBitForBit) {
  const Words cooldown{"train.steps=20", "optimizer.lr_final=0"};
  for (const std::string run : {"run.dir=run", "run.dir=whole"}) {
    ASSERT_TRUE(succeeded(train({run, "optimizer.lr_final=1e-2"})));
  }
  ASSERT_TRUE(succeeded(train(cooldown + Words{"run.dir=whole"}), {"goes on from 0.01"}));
  ASSERT_TRUE(succeeded(train(cooldown + Words{"run.stop_after=15"})));
  ASSERT_TRUE(succeeded(train(cooldown)));
  EXPECT_TRUE(same_bits("run", "whole"));
  EXPECT_EQ(metrics()[12].at("/lr"), 1e-2);
  EXPECT_LT(metrics()[19].at("/lr"), 1e-3);
}

TEST_F(ScheduledRun, APeakBelowAnInheritedFinalRateStillDecays) {
  ASSERT_TRUE(succeeded(train({"optimizer.lr=1e-4"}), {"lowered in proportion, to 1e-05"}));
  EXPECT_LT(metrics().back().at("/lr"), 2e-5);
  ASSERT_TRUE(succeeded(train({"run.dir=rising", "optimizer.lr=1e-4", "optimizer.lr_final=1e-3"}),
                        {"will rise"}));
}

}  // namespace
}  // namespace rwkvtrain::test
