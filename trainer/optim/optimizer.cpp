#include "trainer/optim/optimizer.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "trainer/optim/adamw.h"
#include "trainer/optim/muon.h"

namespace rwkvtrain {
namespace {

// A parameter goes to the first of these that takes it.
std::vector<const Method*> methods_of(OptimizerKind kind) {
  switch (kind) {
    case OptimizerKind::Muon:
      return {&kMuon, &kAdamW};
    case OptimizerKind::AdamW:
      break;
  }
  return {&kAdamW};
}

// The norm is summed in pieces of this size, wherever the gradients are, so that it has the same
// bits when they must come from the host.
constexpr int64_t kValuesInNormPiece = int64_t{1} << 25;
// An update of offloaded values goes in pieces of this size: small beside a pass's activations,
// whose memory they borrow, and long enough that starting a copy costs nothing.
constexpr int64_t kValuesInStagedPiece = int64_t{1} << 23;
// Whole matrices go in larger groups, since one small matrix cannot fill a GPU.
constexpr int64_t kValuesInStagedMatrices = int64_t{1} << 25;

using ParameterList = std::vector<const Parameter*>;

// Each group has matrices of one shape, and one matrix or else at most `most` values.
UpdatePieces::Groups group_matrices(const ParameterTable& table, ParameterList matrices,
                                    int64_t most) {
  std::ranges::stable_sort(matrices, {}, &Parameter::shape);
  UpdatePieces::Groups groups;
  for (const Parameter* matrix : matrices) {
    if (groups.empty() || groups.back().front().parameter->shape != matrix->shape ||
        (std::ssize(groups.back()) + 1) * matrix->size() > most) {
      groups.emplace_back();
    }
    groups.back().push_back({table.range(*matrix), &table.section_of(*matrix), matrix});
  }
  return groups;
}

void add_pieces(UpdatePieces::Groups& groups, const std::vector<Range>& ranges, int64_t most,
                const Section* section = nullptr) {
  for (const Range& range : ranges) {
    for (int64_t first = range.offset; first < range.end(); first += most) {
      groups.push_back({{{first, std::min(most, range.end() - first)}, section}});
    }
  }
}

UpdatePieces::Groups pieces_of_norm(const Weights& weights) {
  const PackedLayout owned(weights.sharding().own_ranges());
  std::map<DType, std::vector<Range>> by_type;
  for (const FlatArray::Part& part : weights.residence().gradients.parts(owned.ranges())) {
    by_type[part.values.dtype].push_back(part.range);
  }
  UpdatePieces::Groups groups;
  for (const auto& [type, ranges] : by_type) {
    add_pieces(groups, PackedLayout(ranges).ranges(), kValuesInNormPiece);
  }
  return groups;
}

bool is_compact(const Parameter& parameter, bool compact_state) {
  return compact_state && parameter.storage != Storage::Wide;
}

}  // namespace

const Method* method_for(OptimizerKind kind, const Parameter& parameter) {
  for (const Method* method : methods_of(kind)) {
    if (parameter.trains && method->takes(parameter)) return method;
  }
  return nullptr;
}

int64_t state_bytes_per_value(OptimizerKind kind, const Parameter& parameter, DType wide,
                              bool compact) {
  const Method* method = method_for(kind, parameter);
  if (method == nullptr) return 0;
  int64_t bytes = 0;
  for (const SlotType& type : method->slot_types(wide, is_compact(parameter, compact))) {
    bytes += size_of(type.dtype);
  }
  return bytes;
}

MaySplit splittable_matrices(OptimizerKind kind) {
  return [kind](const Parameter& parameter) {
    return !method_for(kind, parameter)->needs_whole_matrices;
  };
}

Optimizer::Optimizer(const Weights& weights, OptimizerKind kind) : backend_(weights.backend()) {
  const UpdatePieces::Groups of_norm = pieces_of_norm(weights);
  pieces_.emplace_back(weights, std::vector<PackedBuffer>(), of_norm);
  sums_of_squares_ = backend_.allocate(DType::F64, std::ssize(of_norm), 1);
  // Reserved here, so that the memory plan counts it.
  backend_.reserve_workspace(backend_.info().workspace_sizes->workspace_bytes(
      SumOfSquares{{nullptr, backend_.wide_dtype(), 1, kValuesInNormPiece}, sums_of_squares_}));

  for (const Method* method : methods_of(kind)) {
    // Also for parameters of which this rank owns none, so that all ranks take the same scratch.
    std::map<bool, ParameterList> by_compactness;
    for (const Parameter& parameter : weights.table()) {
      if (method_for(kind, parameter) != method) continue;
      ParameterList& own = by_compactness[is_compact(parameter, weights.options().compact)];
      if (weights.owns(parameter)) own.push_back(&parameter);
    }
    for (const auto& [compact, own] : by_compactness) add_updater(weights, *method, own, compact);
  }
}

void Optimizer::add_updater(const Weights& weights, const Method& method,
                            const ParameterList& parameters, bool compact) {
  const ParameterTable& table = weights.table();
  std::vector<Range> whole;
  whole.reserve(parameters.size());
  for (const Parameter* parameter : parameters) whole.push_back(table.padded_range(*parameter));
  const PackedLayout owned(PackedLayout(weights.sharding().own_ranges()).within(whole));

  const bool offloads = weights.options().offload != Offload::None;
  std::vector<PackedBuffer> state;
  for (const SlotType& type : method.slot_types(backend_.wide_dtype(), compact)) {
    state.push_back(PackedBuffer::allocate(backend_, {type.dtype}, owned.ranges(),
                                           offloads ? Location::Host : Location::Device));
    slots_.push_back({type, state.back()});
  }

  // A small model's pieces are smaller, or staging them would take more memory than offloading
  // saves.
  const auto group_size = [&](int64_t staged) {
    const int64_t share = round_up(ceil_div(table.trained_size(), 32), ParameterTable::kAlignment);
    return offloads ? std::min(staged, share) : table.trained_size();
  };
  UpdatePieces::Groups groups;
  if (method.needs_whole_matrices) {
    groups = group_matrices(table, parameters, group_size(kValuesInStagedMatrices));
  } else {
    for (const Section& section : table.sections()) {
      add_pieces(groups, owned.within({section.range}), group_size(kValuesInStagedPiece), &section);
    }
  }
  const UpdatePieces& pieces = pieces_.emplace_back(weights, std::move(state), std::move(groups));
  updaters_.push_back(method.make(backend_, table, pieces));
}

int64_t Optimizer::staging_bytes() const {
  int64_t bytes = 0;
  for (const UpdatePieces& each : pieces_) bytes = std::max(bytes, each.staging_bytes());
  return bytes;
}

void Optimizer::stage_in(const Tensor& region) {
  for (UpdatePieces& each : pieces_) each.stage_in(region);
}

double Optimizer::sum_of_squares() {
  int64_t count = 0;
  pieces_.front().for_each([&](std::span<const UpdatePiece> group) {
    backend_.run(SumOfSquares{group.front().gradients, sums_of_squares_.row_range(count++, 1)});
  });
  if (count == 0) return 0;  // there are more ranks than tensors
  const std::vector<double> sums = read_tensor(backend_, sums_of_squares_);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

double Optimizer::gradient_norm() { return std::sqrt(sum_of_squares()); }

void Optimizer::update(const OptimizerSettings& settings, double lr, double gradient_norm,
                       double loss_scale) {
  // PyTorch's clip_grad_norm_ adds the same 1e-6.
  const double clipping =
      settings.grad_clip > 0 ? std::min(1.0, settings.grad_clip / (gradient_norm + 1e-6)) : 1;
  const UpdateStep step{settings, lr, clipping / loss_scale, ++updates_};
  // AdamW, which is last, starts at once and keeps a GPU busy while Muon's recording is launched.
  for (auto updater = updaters_.rbegin(); updater != updaters_.rend(); ++updater)
    (*updater)->update(step);
}

}  // namespace rwkvtrain
