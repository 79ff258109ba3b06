#include "trainer/optim/adamw.h"

#include <cmath>

namespace rwkvtrain {
namespace {

double lr_factor(const OptimizerSettings& settings, RateGroup group) {
  if (group == RateGroup::Embeddings) return settings.embedding_lr_factor;
  return group == RateGroup::Vectors ? settings.vector_lr_factor : 1;
}

class AdamW final : public Updater {
 public:
  AdamW(Backend& backend, const ParameterTable& /*table*/, const UpdatePieces& pieces)
      : backend_(backend), pieces_(pieces) {}

  void update(const UpdateStep& step) override {
    pieces_.for_each([&](std::span<const UpdatePiece> group) {
      for (const UpdatePiece& piece : group) {
        AdamWUpdate op{piece.weights,     piece.gradients,
                       piece.slots[0],    piece.slots[1],
                       piece.narrow_copy, coefficients(step, piece.section->learning)};
        op.number = step.number;
        op.offset = piece.range.offset;
        backend_.run(op);
      }
    });
  }

 private:
  static AdamWCoefficients coefficients(const UpdateStep& step, const Learning& learning) {
    const OptimizerSettings& settings = step.settings;
    const auto t = static_cast<double>(step.number);
    const double lr = learning.rate_factor * lr_factor(settings, learning.group) * step.lr;
    return {.gradient_scale = step.gradient_scale,
            .beta1 = settings.beta1,
            .beta2 = settings.beta2,
            .step_size = lr / (1 - std::pow(settings.beta1, t)),
            .second_correction = 1 / std::sqrt(1 - std::pow(settings.beta2, t)),
            .eps = settings.eps,
            .decay = learning.weight_decay ? lr * settings.weight_decay : 0};
  }

  Backend& backend_;
  const UpdatePieces& pieces_;
};

// A compact first moment is a code: see model/tensor/rounding.h.
std::vector<SlotType> adamw_slots(DType wide, bool compact) {
  return {{"first_moment", compact ? DType::U8 : wide, SlotType::Estimates::Gradient},
          {"second_moment", compact ? DType::BF16 : wide, SlotType::Estimates::SquaredGradient}};
}

}  // namespace

const Method kAdamW{.takes = [](const Parameter&) { return true; },
                    .slot_types = adamw_slots,
                    .make = make_updater<AdamW>};

}  // namespace rwkvtrain
