#include "trainer/dist/shard_exchange.h"

#include "base/errors.h"
#include "cuda/backend.h"
#include "trainer/dist/socket_collectives.h"

namespace rwkvtrain {
namespace {

std::unique_ptr<Collectives> connect(Backend& backend, RankGroup& group) {
  if (!backend.info().is_gpu) return make_socket_collectives(backend, group);
  const std::string id = group.from_leader(group.leads() ? cuda::new_nccl_id() : "");
  return cuda::make_nccl_collectives(backend, group.ranks(), id);
}

}  // namespace

ShardExchange::ShardExchange(const LanguageModel& model, const Weights& weights, RankGroup& group)
    : model_(model),
      backend_(weights.backend()),
      group_(group),
      gradients_(model.backward_stages()),
      values_(model.backward_stages()),
      collectives_(connect(weights.backend(), group)) {
  for (const Parameter& parameter : weights.table()) {
    if (!parameter.trains) continue;
    const Range range = weights.table().range(parameter);
    const Segment& segment = weights.sharding().segment_of(range);
    if (segment.range.offset != range.offset) continue;  // a segment goes with its first parameter
    const int64_t stage = model.backward_stage(parameter);
    gradients_[stage].push_back({weights.gradient(segment.range), segment.owner});
    values_[stage].push_back({weights.values(segment.range), segment.owner});
  }
  watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

ShardExchange::~ShardExchange() {
  watcher_ = {};
  if (std::uncaught_exceptions() > 0) collectives_->abort();
}

std::vector<Op> ShardExchange::gradient_reductions() const {
  std::vector<Op> reductions;
  reductions.reserve(gradients_.size());
  for (const std::vector<OwnedTensor>& parts : gradients_) {
    reductions.emplace_back(RankTransfer{RankTransfer::Kind::Reduce, collectives_.get(), parts});
  }
  return reductions;
}

void ShardExchange::gather_weights() {
  for (const std::vector<OwnedTensor>& parts : values_) {
    group_.mark_progress();
    backend_.run(RankTransfer{RankTransfer::Kind::Gather, collectives_.get(), parts});
  }
  wait_for_transfers();
}

void ShardExchange::wait_for_transfers() {
  backend_.run(RankTransfer{RankTransfer::Kind::Wait, collectives_.get()});
}

std::vector<TimelineEntry> ShardExchange::record_timeline(const std::function<void()>& step) {
  collectives_->begin_timeline();
  step();
  const int64_t stages = model_.backward_stages();
  std::vector<TimelineEntry> entries;
  for (const CollectiveTime& time : collectives_->end_timeline()) {
    const int64_t call = std::ssize(entries);
    entries.push_back({formatted("{} of {}", call < stages ? "gradients" : "weights",
                                 model_.describe_stage(call % stages)),
                       time});
  }
  return entries;
}

// Aborts the transfers after a failure, since the training thread may be blocked on a GPU that
// waits for a dead rank.
void ShardExchange::watch(const std::stop_token& stop) {
  // A rank's death also shows as an error here, and the control plane needs a moment to name it.
  constexpr int kRoundsBeforeReport = 150;
  ControlPlane& plane = *group_.control_plane();
  for (int rounds_with_error = 0; !stop.stop_requested();) {
    const std::string error = collectives_->background_error();
    if (!error.empty() && ++rounds_with_error == kRoundsBeforeReport) plane.fail(1, error);
    if (plane.failure()) collectives_->abort();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

int64_t bytes_sent_in_step(const ParameterTable& table, DType dtype, int ranks) {
  int64_t bytes = 0;
  for (const Section& section : table.sections()) {
    if (!section.trains) continue;
    const int64_t gradient_and_weight =
        size_of(wide_type(dtype)) + size_of(stored_type(section.storage, dtype));
    bytes += section.range.size * gradient_and_weight;
  }
  return bytes / ranks * (ranks - 1);
}

}  // namespace rwkvtrain
