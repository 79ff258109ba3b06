#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "model/parameters/initializer.h"

namespace rwkvtrain {

// How the optimizer treats a tensor. The flat buffers hold the groups in this order, and the first
// two are the ones that matrix products read.
enum class Group {
  Matrix,      // takes weight decay
  LowRank,     // no decay
  Vector,      // no decay
  DoubleRate,  // a vector that learns at twice the rate
};
constexpr std::array kGroups{Group::Matrix, Group::LowRank, Group::Vector, Group::DoubleRate};

constexpr bool holds_matrices(Group group) {
  return group == Group::Matrix || group == Group::LowRank;
}

struct Parameter {
  std::string name;            // the official checkpoint's
  std::vector<int64_t> shape;  // likewise
  Group group = Group::Vector;
  Initializer initializer;
  bool unused = false;  // kept for other programs' sake: it has no gradient, and files may lack it
  bool narrow = false;  // a low-rank factor or a gate for each head, though stored as a ".weight"
  int64_t offset_in_group = 0;

  int64_t size() const;
  bool is_matrix() const { return holds_matrices(group); }
  // The large matrices inside the blocks, which Muon and fp8 take.
  bool is_block_matrix() const {
    return group == Group::Matrix && !narrow && name.starts_with("blocks.");
  }
};

enum class ParameterId : size_t {};

// A stretch of the flat buffers, in elements.
struct Range {
  int64_t offset = 0;
  int64_t size = 0;
};

// Every trainable tensor of a model, and its place in the flat buffers of weights, gradients and
// optimizer moments. The padding between tensors is zero and stays zero.
class ParameterTable {
 public:
  static constexpr int64_t kAlignment = 128;  // of each tensor: 256 bytes of bf16

  ParameterId add(Parameter parameter);

  const Parameter& operator[](ParameterId id) const { return entries_[static_cast<size_t>(id)]; }
  const Parameter* find(const std::string& name) const;
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

  Range range(Group group) const;
  Range range(const Parameter& parameter) const;
  int64_t flat_size() const;        // with padding
  int64_t parameter_count() const;  // without

 private:
  std::vector<Parameter> entries_;
  std::array<int64_t, kGroups.size()> group_sizes_{};
};

}  // namespace rwkvtrain
