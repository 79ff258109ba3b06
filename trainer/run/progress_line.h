#pragma once

#include <cstdint>
#include <string>

#include "base/stopwatch.h"
#include "trainer/run/metrics.h"

namespace rwkvtrain {

// Shows the step, the loss, the speed and the time left: often on a terminal, seldom in a file.
class ProgressLine {
 public:
  explicit ProgressLine(int64_t total_steps) : total_steps_(total_steps) {}

  void update(const StepMetrics& step, bool is_last);

 private:
  int64_t total_steps_;
  int64_t steps_seen_ = 0;
  Stopwatch since_first_step_;  // which is slow, and would spoil the estimate

  Stopwatch since_shown_;
  int64_t steps_since_shown_ = 0;
  int64_t losses_ = 0;  // that were numbers
  double loss_sum_ = 0;
  double seconds_a_token_sum_ = 0;
};

std::string human_duration(double seconds);  // 45s, 12m 05s, 3h 20m, 2d 07h

}  // namespace rwkvtrain
