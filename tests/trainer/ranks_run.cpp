#include "tests/trainer/ranks_run.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "base/stopwatch.h"
#include "base/text.h"
#include "trainer/dist/tcp.h"

namespace rwkvtrain::test {
namespace {

constexpr double kPatienceSeconds = 60;

bool any_running(const Processes& processes) {
  return std::any_of(processes.begin(), processes.end(),
                     [](const auto& process) { return process->running(); });
}

testing::AssertionResult wait_for(const Processes& processes, const std::function<bool()>& done) {
  for (const Stopwatch watch; !done(); usleep(1000)) {
    if (any_running(processes) && watch.seconds() < kPatienceSeconds) continue;
    if (done()) break;
    testing::AssertionResult failure = testing::AssertionFailure() << "waited in vain";
    for (size_t i = 0; i < processes.size(); ++i) {
      failure << "\nprocess " << i << ":\n" << processes[i]->err();
    }
    return failure;
  }
  return testing::AssertionSuccess();
}

}  // namespace

std::string RanksRun::free_port() { return std::to_string(port_of(listen_at("127.0.0.1", 0)[0])); }

Launch RanksRun::as_rank(int rank, int count, const std::string& port,
                         const Words& overrides) const {
  Launch one = launch(overrides);
  one.environment = {formatted("RANK={}", rank), formatted("WORLD_SIZE={}", count), "LOCAL_RANK=0",
                     "MASTER_ADDR=127.0.0.1", "MASTER_PORT=" + port};
  return one;
}

Processes RanksRun::start(const std::vector<Launch>& launches) {
  Processes processes;
  for (const Launch& each : launches) processes.push_back(std::make_unique<Process>(each));
  return processes;
}

std::vector<Outcome> RanksRun::finish(const Processes& processes) {
  EXPECT_TRUE(wait_for(processes, [&] { return !any_running(processes); }));
  std::vector<Outcome> outcomes;
  for (const auto& process : processes) {
    process->signal(SIGKILL);
    outcomes.push_back(process->wait());
  }
  return outcomes;
}

testing::AssertionResult RanksRun::reaches_step(const Processes& processes, int64_t step) const {
  return wait_for(processes, [&] { return steps_logged() >= step; });
}

testing::AssertionResult RanksRun::follows(const std::string& run, const std::string& other,
                                           const Words& fields, double tolerance) const {
  const std::vector<Numbers> actual = metrics(run);
  const std::vector<Numbers> expected = metrics(other);
  if (actual.empty() || actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " and " << expected.size() << " steps";
  }
  for (size_t step = 0; step < actual.size(); ++step) {
    for (const std::string& field : fields) {
      if (!expected[step].contains(field) && !actual[step].contains(field)) continue;
      const double got = actual[step].at(field);
      const double wanted = expected[step].at(field);
      if (std::abs(got - wanted) <= tolerance * wanted) continue;
      return testing::AssertionFailure() << run << ", step " << step + 1 << ": " << field << " is "
                                         << got << " instead of " << wanted;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace rwkvtrain::test
