#include "trainer/step/learner.h"

#include <cmath>

namespace rwkvtrain {

Learner::Learner(Backend& backend, const LanguageModel& model, const PassShape& shape,
                 RankGroup group, OptimizerKind optimizer)
    : model_(model),
      group_(group),
      weights_(backend, model.parameters(), Purpose::Training, group.ranks()),
      optimizer_(weights_, optimizer),
      runner_(model, weights_, shape) {
  if (shape.optional_buffers.decoder) decoder_.emplace(model, weights_);
  if (group_.control_plane() == nullptr) return;
  exchange_.emplace(model, weights_, group_);
  runner_.after_final_gradients(exchange_->gradient_reductions());
  runner_.after_each_pass([this] { group_.mark_progress(); });
}

StepResult Learner::step(const Batch& batch, const OptimizerSettings& settings, double lr,
                         double norm_limit) {
  StepResult result;
  result.loss = runner_.compute_gradients(batch);
  result.loss.sum = group_.sum(result.loss.sum);
  if (exchange_) exchange_->finish_gradients();
  result.gradient_norm = std::sqrt(group_.sum(optimizer_.sum_of_squares()));
  const bool finite = std::isfinite(result.loss.sum) && std::isfinite(result.gradient_norm);
  if (const auto& carried = runner_.carried(); carried && !finite)
    carried->clear(0, carried->rows());
  result.skipped = !finite || result.loss.tokens == 0 || result.gradient_norm > norm_limit;
  if (result.skipped) return result;
  optimizer_.update(settings, lr, result.gradient_norm);
  share_weights();
  return result;
}

void Learner::share_weights() {
  if (exchange_) exchange_->gather_weights();
}

}  // namespace rwkvtrain
