#pragma once

#include <vector>

#include "model/ops/collectives.h"
#include "model/parameters/table.h"

namespace rwkvtrain {

// Whole tensors that lie together in the flat buffers, with their padding, and have one owner.
struct Segment {
  Range range;
  Group group = Group::Matrix;
  int owner = 0;
  int64_t shard_offset = 0;  // in a buffer that holds only its owner's segments
};

// Says which rank updates each tensor. No tensor is split, so an optimizer sees whole matrices and
// a checkpoint's files hold whole tensors. One rank's shard is laid out exactly as the table is.
class Sharding {
 public:
  Sharding(const ParameterTable& table, Membership ranks);

  const Membership& ranks() const { return ranks_; }
  const std::vector<Segment>& segments() const { return segments_; }  // in the table's order

  // These take a part of the flat buffers that lies inside one segment.
  const Segment& segment_of(const Range& range) const;
  bool owns(const Range& range) const { return segment_of(range).owner == ranks_.own; }
  int64_t shard_offset(const Range& range) const;

  // In elements. A shard's matrices come before its vectors.
  int64_t shard_size() const { return shard_sizes_[ranks_.own]; }
  int64_t shard_matrix_size() const { return shard_matrix_size_; }
  int fullest_rank() const;

 private:
  Membership ranks_;
  std::vector<Segment> segments_;
  std::vector<int64_t> shard_sizes_;
  int64_t shard_matrix_size_ = 0;
};

}  // namespace rwkvtrain
