#pragma once

#include <map>
#include <string>
#include <vector>

#include "trainer/dist/control_plane.h"

namespace rwkvtrain {

// The ranks of a run, and the small things that they tell each other. All ranks make the same calls
// in the same order. A single process is a group of one, in which each call returns at once.
class RankGroup {
 public:
  // While this lives, a rank that makes no progress has run.busy_timeout or run.rank_timeout.
  // Outside any, it has the first.
  class Phase {
   public:
    enum Kind { Steps, Busy };

    Phase(RankGroup& group, Kind kind);
    ~Phase();
    Phase(const Phase&) = delete;
    Phase& operator=(const Phase&) = delete;

   private:
    ControlPlane* plane_;
    bool was_busy_;
  };

  // Without a control plane, a group of several can only be planned for.
  explicit RankGroup(Membership ranks = {}, ControlPlane* plane = nullptr)
      : ranks_(ranks), plane_(plane) {}

  const Membership& ranks() const { return ranks_; }
  bool leads() const { return ranks_.own == 0; }
  ControlPlane* control_plane() const { return plane_; }

  // Returns every rank's bytes, in rank order.
  std::vector<std::string> all_gather(std::string bytes, Channel channel = Channel::Training);
  std::vector<double> all_gather(double value);

  void barrier(Channel channel = Channel::Training) { all_gather("", channel); }
  std::string from_leader(std::string bytes) { return all_gather(std::move(bytes)).front(); }
  double sum(double value);  // the same bits on every rank
  bool any(bool holds) { return sum(holds ? 1 : 0) > 0; }
  int ranks_on_this_machine();

  // Throws an InputError that names the first rank to differ from rank 0, and both values.
  void require_same(const std::map<std::string, std::string>& facts, const std::string& remedy);

  // Shows that this rank does not hang. Throws RunError if the run has failed elsewhere.
  void mark_progress();

 private:
  Membership ranks_;
  ControlPlane* plane_;
};

}  // namespace rwkvtrain
