#include "trainer/dist/rank_group.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/bytes.h"
#include "base/errors.h"

namespace rwkvtrain {

RankGroup::Phase::Phase(RankGroup& group, Kind kind)
    : plane_(group.plane_), was_busy_(plane_ != nullptr && plane_->set_busy(kind == Busy)) {}

RankGroup::Phase::~Phase() {
  if (plane_ != nullptr) plane_->set_busy(was_busy_);
}

std::vector<std::string> RankGroup::all_gather(std::string bytes, Channel channel) {
  if (ranks_.count == 1) return {std::move(bytes)};
  require(plane_ != nullptr, "these ranks are only planned");
  return unpack(plane_->exchange(channel, std::move(bytes), pack));
}

std::vector<double> RankGroup::all_gather(double value) {
  std::vector<double> values;
  for (const std::string& bytes : all_gather(std::string(bytes_of(&value, 1)))) {
    require(bytes.size() == sizeof(double), "the ranks are out of step");
    values.push_back(load<double>(bytes.data()));
  }
  return values;
}

double RankGroup::sum(double value) {
  const std::vector<double> values = all_gather(value);
  return std::accumulate(values.begin() + 1, values.end(), values.front());
}

int RankGroup::ranks_on_this_machine() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  const std::vector<std::string> names = all_gather(name.data());
  return static_cast<int>(std::count(names.begin(), names.end(), name.data()));
}

void RankGroup::require_same(const std::map<std::string, std::string>& facts,
                             const std::string& remedy) {
  std::vector<std::string> own;
  for (const auto& [name, value] : facts) own.insert(own.end(), {name, value});
  const std::vector<std::string> all = all_gather(pack(own));
  const std::vector<std::string> first = unpack(all.front());
  for (size_t rank = 1; rank < all.size(); ++rank) {
    const std::vector<std::string> other = unpack(all[rank]);
    require(other.size() == first.size(), "the ranks are out of step");
    std::string differences;
    for (size_t i = 1; i < first.size(); i += 2) {
      if (other[i] == first[i]) continue;
      differences +=
          formatted("{}{} is {} on rank {} but {} on rank 0", differences.empty() ? "" : "; ",
                    first[i - 1], other[i], rank, first[i]);
    }
    if (!differences.empty()) throw InputError("the ranks differ: {}. {}", differences, remedy);
  }
}

void RankGroup::mark_progress() {
  if (plane_ != nullptr) plane_->mark_progress();
}

}  // namespace rwkvtrain
