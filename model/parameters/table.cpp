#include "model/parameters/table.h"

#include <algorithm>
#include <numeric>

#include "model/core/tensor.h"

namespace rwkvtrain {

int64_t Parameter::size() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

ParameterId ParameterTable::add(Parameter parameter) {
  int64_t& group_size = group_sizes_[static_cast<size_t>(parameter.group)];
  parameter.offset_in_group = group_size;
  group_size += round_up(parameter.size(), kAlignment);
  entries_.push_back(std::move(parameter));
  return static_cast<ParameterId>(entries_.size() - 1);
}

const Parameter* ParameterTable::find(const std::string& name) const {
  const auto found = std::find_if(begin(), end(), [&](const auto& p) { return p.name == name; });
  return found == end() ? nullptr : &*found;
}

Range ParameterTable::range(Group group) const {
  const auto* size = &group_sizes_[static_cast<size_t>(group)];
  return {std::accumulate(group_sizes_.data(), size, int64_t{0}), *size};
}

Range ParameterTable::range(const Parameter& parameter) const {
  return {range(parameter.group).offset + parameter.offset_in_group, parameter.size()};
}

int64_t ParameterTable::flat_size() const {
  return std::accumulate(group_sizes_.begin(), group_sizes_.end(), int64_t{0});
}

int64_t ParameterTable::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : entries_) count += parameter.size();
  return count;
}

}  // namespace rwkvtrain
