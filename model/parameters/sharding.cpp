#include "model/parameters/sharding.h"

#include <algorithm>

namespace rwkvtrain {
namespace {

// Vectors are too small to be worth a transfer each, so their groups stay in one piece.
std::vector<Segment> cut(const ParameterTable& table, int ranks) {
  std::vector<Segment> segments;
  for (const Group group : kGroups) {
    if (ranks == 1 || !holds_matrices(group)) {
      if (table.range(group).size > 0) segments.push_back({table.range(group), group});
      continue;
    }
    for (const Parameter& parameter : table) {
      if (parameter.group != group) continue;
      const Range range = table.range(parameter);
      segments.push_back({{range.offset, round_up(range.size, ParameterTable::kAlignment)}, group});
    }
  }
  return segments;
}

// The largest first, each to the rank that has least.
void choose_owners(std::vector<Segment>& segments, int ranks) {
  std::vector<Segment*> by_size;
  by_size.reserve(segments.size());
  for (Segment& segment : segments) by_size.push_back(&segment);
  std::stable_sort(by_size.begin(), by_size.end(), [](const Segment* a, const Segment* b) {
    return a->range.size > b->range.size;
  });
  std::vector<int64_t> loads(ranks);
  for (Segment* segment : by_size) {
    const auto least = std::min_element(loads.begin(), loads.end());
    segment->owner = static_cast<int>(least - loads.begin());
    *least += segment->range.size;
  }
}

}  // namespace

Sharding::Sharding(const ParameterTable& table, Membership ranks)
    : ranks_(ranks), segments_(cut(table, ranks.count)), shard_sizes_(ranks.count) {
  choose_owners(segments_, ranks.count);
  for (Segment& segment : segments_) {
    segment.shard_offset = shard_sizes_[segment.owner];
    shard_sizes_[segment.owner] += segment.range.size;
    if (holds_matrices(segment.group)) shard_matrix_size_ = shard_size();
  }
}

const Segment& Sharding::segment_of(const Range& range) const {
  return *std::partition_point(segments_.begin(), segments_.end(), [&](const Segment& segment) {
    return segment.range.offset + segment.range.size <= range.offset;
  });
}

int64_t Sharding::shard_offset(const Range& range) const {
  const Segment& segment = segment_of(range);
  return segment.shard_offset + range.offset - segment.range.offset;
}

int Sharding::fullest_rank() const {
  return static_cast<int>(std::max_element(shard_sizes_.begin(), shard_sizes_.end()) -
                          shard_sizes_.begin());
}

}  // namespace rwkvtrain
