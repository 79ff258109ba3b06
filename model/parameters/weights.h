#pragma once

#include "model/ops/backend.h"
#include "model/parameters/sharding.h"

namespace rwkvtrain {

enum class Purpose { Training, Evaluation };

// A model's weights and gradients on a backend, all zero at first. The table and the backend must
// outlive it.
class Weights {
 public:
  Weights(Backend& backend, const ParameterTable& table, Purpose purpose, Membership ranks = {});

  // What operations read: matrices in the backend's type, vectors in full precision.
  Trainable operator[](ParameterId id) const;
  Tensor values(const Segment& segment) const;

  // Sets one tensor from dense host values of any floating type.
  void write(const Parameter& parameter, const void* values, DType type);

  // Flat buffers laid out by the table, in the backend's wide type. But in bf16 the master lacks
  // the matrices that other ranks own, so code that runs on several ranks asks it for a range.
  const Tensor& master() const { return master_; }
  Tensor master(const Range& range) const;
  const Tensor& gradients() const { return gradients_; }  // absent in evaluation
  // The matrices again in bf16, at the table's offsets; absent in other precisions.
  const Tensor& rounded() const { return rounded_; }

  // One tensor's part of any buffer that is laid out by the table.
  Tensor part(const Tensor& flat, const Parameter& parameter) const;
  // A range that this rank owns, in a buffer that holds only its shard.
  Tensor shard_part(const Tensor& shard, const Range& range) const;
  bool owns(const Parameter& parameter) const { return sharding_.owns(table_.range(parameter)); }

  Backend& backend() const { return backend_; }
  const ParameterTable& table() const { return table_; }
  const Sharding& sharding() const { return sharding_; }

 private:
  Backend& backend_;
  const ParameterTable& table_;
  Sharding sharding_;
  Buffer master_;
  Buffer rounded_;
  Buffer gradients_;
};

}  // namespace rwkvtrain
