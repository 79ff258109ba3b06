#include "trainer/optim/muon.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <span>

namespace rwkvtrain {
namespace {

// Keller Jordan's Newton-Schulz iteration, X = a X + (b A + c A A) X with A = X X^T. It takes
// singular values from 0.002 up into [0.68, 1.21], which is near enough.
constexpr int kIterations = 5;
constexpr double kA = 3.4445;
constexpr double kB = -4.7750;
constexpr double kC = 2.0315;

// The typical root mean square of an AdamW step, divided by its learning rate.
constexpr double kStepSize = 0.2;

// One small matrix cannot fill a GPU, so matrices of one shape go in batches of up to this many
// values.
constexpr int64_t kValuesInBatch = int64_t{1} << 25;

bool muon_takes(const Parameter& parameter) {
  return parameter.role == ParameterRole::BlockMatrix && parameter.trains;
}

std::vector<SlotType> muon_slots(DType wide) {
  return {{"first_moment", wide, SlotType::Estimates::Gradient}};  // the momentum
}

class Muon final : public Updater {
 public:
  Muon(const Weights& weights, std::vector<const Parameter*> matrices,
       const std::vector<Slot>& slots);
  Muon(const Muon&) = delete;
  Muon& operator=(const Muon&) = delete;

  void update(const UpdateStep& step) override;

 private:
  // The matrices must have one shape.
  void update_together(std::span<const Parameter* const> matrices) const;

  const Weights& weights_;
  std::vector<const Parameter*> matrices_;
  PackedBuffer momentum_;
  Buffer coefficients_;
  Buffer x_, next_x_, gram_, polynomial_;
  std::function<void()> recorded_;
};

Muon::Muon(const Weights& weights, std::vector<const Parameter*> matrices,
           const std::vector<Slot>& slots)
    : weights_(weights), matrices_(std::move(matrices)), momentum_(slots[0].values) {
  // The scratch buffers are sized by the matrices of all ranks, so that one plan holds for each.
  int64_t largest = 0;
  int64_t total = 0;
  for (const Parameter& parameter : weights.table()) {
    if (!muon_takes(parameter)) continue;
    largest = std::max(largest, parameter.size());
    total += parameter.size();
  }
  std::stable_sort(matrices_.begin(), matrices_.end(),
                   [](const Parameter* a, const Parameter* b) { return a->shape < b->shape; });

  Backend& backend = weights.backend();
  const int64_t room =
      std::max(largest, backend.info().is_gpu ? std::min(total, kValuesInBatch) : 0);
  for (Buffer* each : {&x_, &next_x_, &gram_, &polynomial_}) {
    *each = backend.allocate(backend.dtype(), 1, room);
  }
  coefficients_ = backend.allocate(backend.wide_dtype(), 1, kMuonCoefficients);
  backend.reserve_workspace(backend.info().workspace_sizes->workspace_bytes(MuonDirection{}));
  recorded_ = backend.record([this] {
    for (auto first = matrices_.begin(); first != matrices_.end();) {
      const Parameter& matrix = **first;
      // A batch's matrices lie end to end, and the kernels need each aligned to 8 values.
      const int64_t most = matrix.size() % 8 == 0 ? x_.size() / matrix.size() : 1;
      auto last = first + 1;
      while (last != matrices_.end() && (*last)->shape == matrix.shape && last - first < most)
        ++last;
      update_together({first, last});
      first = last;
    }
  });
}

void Muon::update(const UpdateStep& step) {
  if (matrices_.empty()) return;
  const OptimizerSettings& settings = step.settings;
  std::array<double, kMuonCoefficients> values{};
  values[kMuonGradientScale] = step.gradient_scale;
  values[kMuonMomentum] = settings.muon_momentum;
  values[kMuonLr] = step.lr * settings.muon_lr_factor;
  values[kMuonDecay] = values[kMuonLr] * settings.weight_decay;
  write_tensor(weights_.backend(), coefficients_, values.data(), DType::F64);
  recorded_();
}

void Muon::update_together(std::span<const Parameter* const> matrices) const {
  Backend& backend = weights_.backend();
  const int64_t batch = std::ssize(matrices);
  const int64_t rows = matrices[0]->shape[0];
  const int64_t cols = matrices[0]->shape[1];
  Tensor x = x_.view(0, rows, cols);
  Tensor next_x = next_x_.view(0, rows, cols);
  for (int64_t i = 0; i < batch; ++i) {
    backend.run(MuonDirection{weights_.gradient(*matrices[i]),
                              momentum_.part(weights_.table().range(*matrices[i])),
                              x.row_range(i * rows, rows), coefficients_});
  }

  const bool tall = rows > cols;  // then iterate on X^T, whose A is smaller
  const int64_t side = std::min(rows, cols);
  const Tensor gram = gram_.view(0, side, side);
  const Tensor polynomial = polynomial_.view(0, side, side);
  const auto multiply = [&](Product product) {
    product.batch = batch;
    backend.run(Matmul{{product}});
  };
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    multiply({gram, {x, tall}, {x, !tall}});
    multiply({polynomial, gram, gram, gram, kC, kB});
    multiply({next_x, tall ? x : polynomial, tall ? polynomial : x, x, 1, kA});
    std::swap(x, next_x);
  }

  for (int64_t i = 0; i < batch; ++i) {
    backend.run(MuonUpdate{weights_.master(*matrices[i]), x.row_range(i * rows, rows),
                           weights_.bf16_copy(*matrices[i]), coefficients_,
                           kStepSize * std::sqrt(std::max(rows, cols))});
  }
}

}  // namespace

const Method kMuon{.takes = muon_takes, .slot_types = muon_slots, .make = make_updater<Muon>};

double muon_multiply_adds(const ParameterTable& table) {
  double total = 0;
  for (const Parameter& parameter : table) {
    if (!muon_takes(parameter)) continue;
    const auto side = static_cast<double>(std::min(parameter.shape[0], parameter.shape[1]));
    total += kIterations * side * (2 * static_cast<double>(parameter.size()) + side * side);
  }
  return total;
}

}  // namespace rwkvtrain
