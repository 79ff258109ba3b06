#include "trainer/run/schedule.h"

#include <algorithm>

namespace rwkvtrain {
namespace {

// A run with a very short warm-up, or none, still rises from an anchor gradually.
constexpr int64_t kShortestRise = 20;

// A length in tokens is counted in steps of the mean size so far, so that another batch does not
// move the learning rate. With one batch throughout, that is exactly the number of steps.
double schedule_steps(const Config& config, const Progress& progress) {
  const int64_t total = total_steps(config, progress.step, progress.tokens);
  if (config.train.steps || progress.step == 0) return static_cast<double>(total);
  const auto done = static_cast<double>(progress.step);
  const int64_t tokens_left = (total - progress.step) * config.train.batch * config.data.context;
  return done + static_cast<double>(tokens_left) / (static_cast<double>(progress.tokens) / done);
}

// The share of the schedule's decay that is still to come: 1 after the warm-up, 0 at the end.
double decay_left(OptimizerSettings settings, int64_t step, double length) {
  settings.lr = 1;
  settings.lr_final = 0;
  return learning_rate(settings, step, length);
}

// The rate of the step that led to `progress`, which was done under `config`.
double last_learning_rate(const Config& config, Progress progress) {
  --progress.step;
  progress.tokens -= config.train.batch * config.data.context;
  return next_learning_rate(config, progress);
}

}  // namespace

double next_learning_rate(const Config& config, const Progress& progress) {
  const OptimizerSettings& settings = config.optimizer;
  const double length = schedule_steps(config, progress);
  const double planned = learning_rate(settings, progress.step, length);
  if (!progress.rate_anchor) return planned;
  const RateAnchor& anchor = *progress.rate_anchor;
  if (progress.step <= anchor.step) return anchor.lr;

  const double planned_at_anchor = learning_rate(settings, anchor.step, anchor.schedule_steps);
  if (anchor.lr < planned_at_anchor) {
    const int64_t rise_steps =
        std::min(std::max(settings.warmup_steps, kShortestRise),
                 total_steps(config, progress.step, progress.tokens) - anchor.step);
    const int64_t risen = progress.step - anchor.step;
    if (risen >= rise_steps) return planned;
    const double share = anchor.lr / planned_at_anchor;
    return planned *
           (share + (1 - share) * static_cast<double>(risen) / static_cast<double>(rise_steps));
  }

  // Inside a warm-up that was made longer, the rate waits for that warm-up to reach it.
  const int64_t decay_start = std::max(anchor.step, settings.warmup_steps);
  if (progress.step < decay_start) return std::max(anchor.lr, planned);
  const double peak =
      std::max(anchor.lr, learning_rate(settings, decay_start, anchor.schedule_steps));
  const double left_at_start = decay_left(settings, decay_start, anchor.schedule_steps);
  if (left_at_start <= 0) return peak;
  return settings.lr_final +
         (peak - settings.lr_final) * decay_left(settings, progress.step, length) / left_at_start;
}

std::optional<RateAnchor> anchor_for_resume(const Config& saved, const Config& config,
                                            const Progress& progress) {
  if (progress.step == 0 || config.optimizer.lr != saved.optimizer.lr) return {};
  if (next_learning_rate(config, progress) == next_learning_rate(saved, progress)) {
    return progress.rate_anchor;
  }
  return RateAnchor{.step = progress.step,
                    .lr = last_learning_rate(saved, progress),
                    .schedule_steps = schedule_steps(config, progress)};
}

}  // namespace rwkvtrain
