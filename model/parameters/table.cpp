#include "model/parameters/table.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace rwkvtrain {
namespace {

// Takes a Parameter or a Section. The gradient's norm is summed in this order, so changing it
// changes a run's bits.
template <class T>
auto section_key(const T& item) {
  return std::tuple(!item.trains, item.storage, !item.learning.weight_decay,
                    item.learning.rate_factor, item.learning.group);
}

RateGroup rate_group(ParameterRole role) {
  if (role == ParameterRole::Embedding) return RateGroup::Embeddings;
  return role == ParameterRole::Vector ? RateGroup::Vectors : RateGroup::Others;
}

// The parameter's section, or the place where that belongs.
template <class Sections>
auto find_section(Sections& sections, const Parameter& parameter) {
  return std::find_if(sections.begin(), sections.end(), [&](const Section& section) {
    return section_key(section) >= section_key(parameter);
  });
}

}  // namespace

int64_t Parameter::size() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Tensor Parameter::shaped(const Tensor& row) const {
  const int64_t rows = is_matrix() ? shape.front() : 1;
  return row.view(0, rows, size() / rows);
}

ParameterId ParameterTable::add(Parameter parameter) {
  if (trains_) parameter.trains = trains_(parameter);
  parameter.learning.group = rate_group(parameter.role);
  auto section = find_section(sections_, parameter);
  if (section == sections_.end() || section_key(*section) != section_key(parameter)) {
    section = sections_.insert(section, {parameter.trains, parameter.storage, parameter.learning});
  }
  parameter.offset_in_section = section->range.size;
  section->range.size += round_up(parameter.size(), kAlignment);
  int64_t offset = 0;
  for (Section& each : sections_) {
    each.range.offset = offset;
    offset = each.range.end();
  }
  entries_.push_back(std::move(parameter));
  return static_cast<ParameterId>(entries_.size() - 1);
}

const Parameter* ParameterTable::find(const std::string& name) const {
  const auto found = std::find_if(begin(), end(), [&](const auto& p) { return p.name == name; });
  return found == end() ? nullptr : &*found;
}

const Section& ParameterTable::section_of(const Parameter& parameter) const {
  return *find_section(sections_, parameter);
}

Range ParameterTable::range(const Parameter& parameter) const {
  return {section_of(parameter).range.offset + parameter.offset_in_section, parameter.size()};
}

Range ParameterTable::padded_range(const Parameter& parameter) const {
  return {range(parameter).offset, round_up(parameter.size(), kAlignment)};
}

int64_t ParameterTable::flat_size() const {
  return sections_.empty() ? 0 : sections_.back().range.end();
}

int64_t ParameterTable::trained_size() const {
  int64_t size = 0;
  for (const Section& section : sections_) size += section.trains ? section.range.size : 0;
  return size;
}

int64_t ParameterTable::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : entries_) count += parameter.size();
  return count;
}

int64_t ParameterTable::trained_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : entries_) count += parameter.trains ? parameter.size() : 0;
  return count;
}

}  // namespace rwkvtrain
