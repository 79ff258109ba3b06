#include "model/parameters/weights.h"

#include "model/core/errors.h"

namespace rwkvtrain {

Weights::Weights(Backend& backend, const ParameterTable& table, Purpose purpose, Membership ranks)
    : backend_(backend), table_(table), sharding_(table, ranks) {
  const bool rounds = backend.dtype() != backend.wide_dtype();
  const int64_t matrices = table.range(Group::Vector).offset;
  const int64_t left_to_others = rounds ? matrices - sharding_.shard_matrix_size() : 0;
  master_ = backend.allocate_zeros(backend.wide_dtype(), 1, table.flat_size() - left_to_others);
  if (rounds) rounded_ = backend.allocate_zeros(backend.dtype(), 1, matrices);
  if (purpose == Purpose::Training) {
    gradients_ = backend.allocate_zeros(backend.wide_dtype(), 1, table.flat_size());
  }
}

Tensor Weights::master(const Range& range) const {
  if (range.offset < rounded_.size()) return shard_part(master_, range);
  const int64_t left_to_others = table_.flat_size() - master_.size();
  return master_.view(range.offset - left_to_others, 1, range.size);
}

Tensor Weights::part(const Tensor& flat, const Parameter& parameter) const {
  const int64_t rows = parameter.is_matrix() ? parameter.shape.front() : 1;
  return flat.view(table_.range(parameter).offset, rows, parameter.size() / rows);
}

Tensor Weights::shard_part(const Tensor& shard, const Range& range) const {
  require(sharding_.owns(range), "another rank owns this tensor");
  return shard.view(sharding_.shard_offset(range), 1, range.size);
}

Trainable Weights::operator[](ParameterId id) const {
  const Parameter& parameter = table_[id];
  const Tensor values = parameter.is_matrix() ? part(rounded_ ? rounded_ : master_, parameter)
                                              : master(table_.range(parameter));
  return {values, part(gradients_, parameter)};
}

Tensor Weights::values(const Segment& segment) const {
  const Range& range = segment.range;
  return holds_matrices(segment.group) && rounded_ ? rounded_.view(range.offset, 1, range.size)
                                                   : master(range);
}

void Weights::write(const Parameter& parameter, const void* values, DType type) {
  const bool is_rounded = parameter.is_matrix() && rounded_;
  if (is_rounded) write_tensor(backend_, part(rounded_, parameter), values, type);
  if (!is_rounded || owns(parameter)) {
    write_tensor(backend_, master(table_.range(parameter)), values, type);
  }
}

}  // namespace rwkvtrain
