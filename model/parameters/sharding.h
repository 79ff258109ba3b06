#pragma once

#include <vector>

#include "model/ops/collectives.h"
#include "model/parameters/table.h"

namespace rwkvtrain {

// Whole parameters of one section, with their padding, that lie together and have one owner.
struct Segment {
  Range range;
  int owner = 0;
};

// Says which rank updates each parameter that trains. No parameter is split, so an optimizer sees
// whole matrices and a checkpoint's files hold whole tensors.
class Sharding {
 public:
  Sharding(const ParameterTable& table, Membership ranks);

  // The ranges of this rank's segments, in the order of the layout.
  std::vector<Range> own_ranges() const;

  // The segment that holds the range of a parameter that trains.
  const Segment& segment_of(const Range& range) const;

 private:
  Membership ranks_;
  std::vector<Segment> segments_;
};

}  // namespace rwkvtrain
