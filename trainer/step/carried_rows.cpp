#include "trainer/step/carried_rows.h"

namespace rwkvtrain {

CarriedRows::CarriedRows(Backend& backend, const StateTable& table, int64_t rows,
                         int64_t micro_batch)
    : backend_(backend), table_(table), rows_(rows), state_(backend, table, rows) {
  for (const int64_t sequences : {micro_batch, rows % micro_batch}) {
    if (sequences == 0) continue;
    staging_.emplace(sequences, Staging{{backend, table, sequences}, {backend, table, sequences}});
  }
}

int64_t CarriedRows::bytes() const {
  int64_t total = 0;
  for (const Tensor& entry : state_.tensors()) total += entry.bytes();
  return total;
}

CarriedState CarriedRows::around_pass(int64_t sequences) const {
  const Staging& staging = staging_.at(sequences);
  return {.in = &staging.in, .out = &staging.out};
}

void CarriedRows::load(int64_t first, int64_t sequences) const {
  const std::vector<Buffer>& in = staging_.at(sequences).in.tensors();
  for (size_t entry = 0; entry < in.size(); ++entry) {
    backend_.run(Copy{in[entry], state_.tensors()[entry].row_range(first, sequences)});
  }
}

void CarriedRows::store(int64_t first, int64_t sequences) const {
  const std::vector<Buffer>& out = staging_.at(sequences).out.tensors();
  for (size_t entry = 0; entry < out.size(); ++entry) {
    backend_.run(Copy{state_.tensors()[entry].row_range(first, sequences), out[entry]});
  }
}

void CarriedRows::clear(int64_t first, int64_t sequences) const {
  for (const Tensor& entry : state_.tensors())
    backend_.run(Zero{entry.row_range(first, sequences)});
}

}  // namespace rwkvtrain
