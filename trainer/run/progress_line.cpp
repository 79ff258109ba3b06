#include "trainer/run/progress_line.h"

#include <cmath>

#include "base/log.h"

namespace rwkvtrain {

void ProgressLine::update(const StepMetrics& step, bool is_last) {
  const bool is_first = steps_seen_++ == 0;
  ++steps_since_shown_;
  if (std::isfinite(step.loss)) {
    ++losses_;
    loss_sum_ += step.loss;
  }
  seconds_a_token_sum_ += 1 / step.tokens_per_second;
  const double interval = log_is_terminal() ? 0.2 : 10;
  if (!is_first && !is_last && since_shown_.seconds() < interval) return;

  const double seconds_a_step =
      is_first ? since_first_step_.restart()
               : since_first_step_.seconds() / static_cast<double>(steps_seen_ - 1);
  const auto steps = static_cast<double>(steps_since_shown_);
  const std::string line = formatted(
      "step {}/{}  loss {}  {} tokens/s  {} left", step.step, total_steps_,
      losses_ > 0 ? formatted("{:.4f}", loss_sum_ / static_cast<double>(losses_)) : "none",
      with_commas(std::llround(steps / seconds_a_token_sum_)),
      human_duration(seconds_a_step * static_cast<double>(total_steps_ - step.step)));
  if (is_last) {
    log_info(line);
  } else {
    show_progress(line);
  }
  since_shown_.restart();
  steps_since_shown_ = 0;
  losses_ = 0;
  loss_sum_ = 0;
  seconds_a_token_sum_ = 0;
}

std::string human_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  const auto two_units = [](int64_t count, int64_t ratio, const char* large, const char* small) {
    return formatted("{}{}{:02}{}", count / ratio, large, count % ratio, small);
  };
  if (whole < 60) return formatted("{}s", whole);
  if (whole < 3600) return two_units(whole, 60, "m ", "s");
  if (whole < 86400) return two_units(whole / 60, 60, "h ", "m");
  return two_units(whole / 3600, 24, "d ", "h");
}

}  // namespace rwkvtrain
