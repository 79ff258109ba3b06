#include "trainer/checkpoint/snapshot.h"

#include <algorithm>

#include "trainer/checkpoint/layout.h"

namespace rwkvtrain {

Snapshot::Snapshot(Learner& learner) : spec_(learner.model().spec()), source_(learner.weights()) {
  const std::vector<Range> ranges = source_.sharding().own_ranges();
  const PackedLayout owned(ranges);
  const Tensor weights = make_room(owned, source_.backend().wide_dtype(), "", weights_);
  for (const Range& range : ranges) {
    mirrors_.push_back({source_.master(range), owned.part(weights, range).data});
  }
  for (const auto& [type, values] : learner.optimizer().slots()) {
    if (!values.buffer) continue;
    const Tensor room = make_room(values.layout, type.dtype, type.name + ".", optimizer_state_);
    mirrors_.push_back({values.buffer, room.data});
  }
  if (const auto& carried = learner.runner().carried()) mirror(*carried);
}

void Snapshot::mirror(const CarriedRows& carried) {
  memory_.push_back(source_.backend().allocate_host(carried.bytes()));
  char* room = static_cast<char*>(memory_.back().get());
  for (size_t entry = 0; entry < carried.table().entries().size(); ++entry) {
    const Tensor& state = carried.state().tensors()[entry];
    mirrors_.push_back({state, room});
    carried_state_.push_back(
        {.name = carried_state_name(source_.ranks().own, carried.table().entries()[entry].name),
         .dtype = state.dtype,
         .shape = {state.rows, state.cols},
         .data = room});
    room += state.bytes();
  }
}

Tensor Snapshot::make_room(const PackedLayout& layout, DType dtype, const std::string& prefix,
                           std::vector<StoredTensor>& tensors) {
  const int64_t size = layout.size();
  memory_.push_back(source_.backend().allocate_host(std::max<int64_t>(1, size) * size_of(dtype)));
  const Tensor room(memory_.back().get(), dtype, 1, size);
  for (const Parameter& parameter : table()) {
    const Tensor part = layout.part(room, table().range(parameter));
    if (!part) continue;
    tensors.push_back({.name = prefix + parameter.name,
                       .dtype = dtype,
                       .shape = parameter.shape,
                       .data = part.data});
  }
  return room;
}

void Snapshot::take() {
  Backend& backend = source_.backend();
  for (const Mirror& each : mirrors_) backend.run(Download{each.copy, each.source});
  backend.synchronize();
}

}  // namespace rwkvtrain
