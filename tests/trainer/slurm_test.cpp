// Running under Slurm, with the environment and the signals that it would give.

#include "tests/trainer/ranks_run.h"

namespace rwkvtrain::test {
namespace {

class SrunShell : public RanksRun {
 protected:
  // With the variables that srun gives one of eight tasks.
  Launch in_task(int task, const Words& overrides, const Words& more) const {
    Launch one = launch(overrides);
    const std::string number = std::to_string(task);
    one.environment = more + Words{"SLURM_STEP_NUM_TASKS=8", "SLURM_NTASKS=8", "PMI_SIZE=8",
                                   "SLURM_PROCID=" + number, "PMI_RANK=" + number};
    return one;
  }

  static Outcome run(const Launch& one) { return finish(start({one}))[0]; }

  const Words terminal_{"SLURM_PTY_PORT=1", "SLURM_TASK_PID=1"};
  const Words address_{"MASTER_ADDR=127.0.0.1", "MASTER_PORT=" + free_port()};
};

TEST_F(SrunShell, StartsItsOwnRanksOrOneProcess) {
  EXPECT_TRUE(succeeded(run(in_task(0, {"--ranks", "2"}, terminal_)), {"on each of 2 ranks"}));
  EXPECT_TRUE(succeeded(run(in_task(0, {"--ranks", "2", "run.dir=b"}, terminal_ + address_)),
                        {"on each of 2 ranks"}));
  EXPECT_TRUE(succeeded(run(in_task(0, {"run.dir=c"}, terminal_)), {"finished"}));
}

TEST_F(SrunShell, IsNotTakenForALaunchOfSeveralTasks) {
  EXPECT_TRUE(failed(run(in_task(0, {"--ranks", "2"}, address_)), 2, {"one of 8"}));
  EXPECT_TRUE(failed(run(in_task(1, {"--ranks", "2"}, terminal_ + address_)), 2, {"one of 8"}));
  EXPECT_TRUE(failed(run(in_task(0, {}, {})), 2, {"MASTER_ADDR is not set"}));

  // srun, typed in that shell, passes the terminal's variable on to tasks of its own.
  Launch task = in_task(0, {"--ranks", "2"}, terminal_ + address_);
  task.arguments =
      Words{"-c", R"(SLURM_TASK_PID=$$ exec "$0" "$@")", task.program} + task.arguments;
  task.program = "/bin/bash";
  EXPECT_TRUE(failed(run(task), 2, {"one of 8"}));
}

// Runs the manual's batch script with stand-ins for Slurm's commands, and returns what happened.
// `job` is what srun does; in it, $$ is the batch script.
std::string events_of_batch_script(const std::string& job) {
  const std::string manual = read_text(source_dir() / "docs/distributed.md");
  const size_t start = manual.find("#!/bin/bash");
  const std::string script = manual.substr(start, manual.find("```", start) - start);
  const std::string stand_ins = R"(
      SLURM_JOB_ID=7
      trap 'echo "exit $?"' EXIT
      srun() { )" + job + R"(; }
      scancel() { echo "scancel $*"; touch signalled; }
      scontrol() {
        if [[ $1 == requeue ]]; then echo "$*"; fi
        if [[ $2 != job ]]; then return; fi
        echo -n 'PreemptEligibleTime=2030-01-01T00:00:00 PreemptTime='
        if [[ -e preempted ]]; then echo 2030-01-01T01:00:00; else echo None; fi
      }
      )";
  const TemporaryFolder folder;
  return Process({.arguments = {"60", "/bin/bash", "-c", stand_ins + script},
                  .folder = folder.path(),
                  .program = "/usr/bin/timeout"})
      .wait()
      .out;
}

TEST(SlurmScript, RequeuesAtTheTimeLimitOnceTheRanksHaveSaved) {
  EXPECT_EQ(events_of_batch_script(
                "kill -USR1 $$; until [[ -e signalled ]]; do sleep 0.01; done; echo saved"),
            "scancel --signal=USR1 7\nsaved\nrequeue Incomplete 7\nexit 0\n");
}

// Pre-emption's first TERM goes to the ranks alone.
TEST(SlurmScript, RequeuesAPreemptedJob) {
  EXPECT_EQ(events_of_batch_script("touch preempted; echo saved"),
            "saved\nrequeue Incomplete 7\nexit 0\n");
}

TEST(SlurmScript, LetsACancelledFinishedOrFailedJobEnd) {
  EXPECT_EQ(events_of_batch_script("kill -TERM $$; sleep 0.2; echo saved"), "saved\nexit 0\n");
  EXPECT_EQ(events_of_batch_script("true"), "exit 0\n");
  EXPECT_EQ(events_of_batch_script("return 2"), "exit 2\n");
}

}  // namespace
}  // namespace rwkvtrain::test
