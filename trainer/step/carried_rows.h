#pragma once

#include <map>

#include "model/layers/state.h"

namespace rwkvtrain {

// The state in which each of a rank's rows left its last batch. A recorded pass has fixed
// addresses, so the rows of a micro-batch are copied in before it and out after it.
class CarriedRows {
 public:
  CarriedRows(Backend& backend, const StateTable& table, int64_t rows, int64_t micro_batch);

  const StateTable& table() const { return table_; }
  const State& state() const { return state_; }
  int64_t rows() const { return rows_; }
  int64_t bytes() const;  // of `state`

  // The staging states that a pass of so many sequences reads and writes. `load` copies rows into
  // the first, and `store` copies them back from the second.
  CarriedState around_pass(int64_t sequences) const;
  void load(int64_t first, int64_t sequences) const;
  void store(int64_t first, int64_t sequences) const;

  void clear(int64_t first, int64_t sequences) const;

 private:
  struct Staging {
    State in;
    State out;
  };

  Backend& backend_;
  const StateTable& table_;
  int64_t rows_;
  State state_;
  std::map<int64_t, Staging> staging_;  // by size: for a full micro-batch, and a shorter last one
};

}  // namespace rwkvtrain
