#include "model/parameters/sharding.h"

#include <algorithm>

#include "base/errors.h"

namespace rwkvtrain {
namespace {

// Each matrix is a segment. Vectors are too small to be worth a transfer each, so their sections
// stay in one piece, as all do for a single rank.
std::vector<Segment> cut(const ParameterTable& table, int ranks) {
  std::vector<Segment> segments;
  for (const Section& section : table.sections()) {
    if (!section.trains) continue;
    for (const Parameter& parameter : table) {
      if (&table.section_of(parameter) != &section) continue;
      const Range range = table.padded_range(parameter);
      if (range.offset == section.range.offset || (ranks > 1 && parameter.is_matrix())) {
        segments.push_back({range});
      } else {
        segments.back().range.size += range.size;
      }
    }
  }
  return segments;
}

// Deals the segments out from the largest down, each to the rank that has the fewest values.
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
    : ranks_(ranks), segments_(cut(table, ranks.count)) {
  choose_owners(segments_, ranks.count);
}

std::vector<Range> Sharding::own_ranges() const {
  std::vector<Range> ranges;
  for (const Segment& segment : segments_) {
    if (segment.owner == ranks_.own) ranges.push_back(segment.range);
  }
  return ranges;
}

const Segment& Sharding::segment_of(const Range& range) const {
  const auto segment =
      std::partition_point(segments_.begin(), segments_.end(),
                           [&](const Segment& each) { return each.range.end() <= range.offset; });
  require(segment != segments_.end(), "a frozen parameter is in no segment");
  return *segment;
}

}  // namespace rwkvtrain
