#pragma once

#include <thread>

#include "model/language_model.h"
#include "model/parameters/weights.h"
#include "trainer/dist/rank_group.h"

namespace rwkvtrain {

struct TimelineEntry {
  std::string name;  // "gradients of block 3"
  CollectiveTime time;
};

// What several ranks send each other in a step: gradients to their owners, and new weights back.
// It must be destroyed before the weights: freeing GPU memory waits for transfers, which after a
// failure end only when this aborts them.
class ShardExchange {
 public:
  ShardExchange(const LanguageModel& model, const Weights& weights, RankGroup& group);
  ~ShardExchange();
  ShardExchange(const ShardExchange&) = delete;
  ShardExchange& operator=(const ShardExchange&) = delete;

  // For each stage of the backward pass, the operation that starts to sum its gradients.
  std::vector<Op> gradient_reductions() const;
  // Later operations see the sums.
  void finish_gradients() { wait_for_transfers(); }
  // Later operations see every owner's weights.
  void gather_weights();

  // The transfers of one step that is not skipped.
  std::vector<TimelineEntry> record_timeline(const std::function<void()>& step);

 private:
  void wait_for_transfers();
  void watch(const std::stop_token& stop);

  const LanguageModel& model_;
  Backend& backend_;
  RankGroup& group_;
  std::vector<std::vector<OwnedTensor>> gradients_;  // by stage
  std::vector<std::vector<OwnedTensor>> values_;
  std::unique_ptr<Collectives> collectives_;
  std::jthread watcher_;
};

// What a rank sends in a step, on average, when each transfer passes once round a ring.
int64_t bytes_sent_in_step(const ParameterTable& table, DType dtype, int ranks);

}  // namespace rwkvtrain
