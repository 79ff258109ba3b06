#pragma once

#include <string>

#include "model/architecture/architecture.h"
#include "model/layers/state.h"
#include "model/parameters/table.h"

namespace rwkvtrain {

// Where a layer's constructor enters its parameters and states, under its own prefix.
struct Declaration {
  const ModelSpec& spec;
  int64_t layer;
  std::string prefix;
  ParameterTable& parameters;
  StateTable& states;
  bool unused = false;

  const Architecture& architecture() const { return find_architecture(spec.architecture); }

  Declaration under(const std::string& name) const {
    return {spec, layer, prefix + name + ".", parameters, states, unused};
  }

  Declaration unused_if(bool condition) const {
    return {spec, layer, prefix, parameters, states, condition};
  }

  ParameterId add(const std::string& name, std::vector<int64_t> shape, Group group,
                  Initializer initializer) const {
    return parameters.add({prefix + name, std::move(shape), group, std::move(initializer), unused});
  }

  ParameterId matrix(const std::string& name, int64_t rows, int64_t cols,
                     Initializer initializer) const {
    return add(name, {rows, cols}, Group::Matrix, std::move(initializer));
  }

  // One value for each channel, stored [1, 1, width].
  ParameterId channels(const std::string& name, Initializer initializer,
                       Group group = Group::Vector) const {
    return add(name, {1, 1, spec.width}, group, std::move(initializer));
  }

  StateId state(const std::string& name, int64_t size) const {
    return states.add(prefix + name, size);
  }

  // From 1 at the first layer down to 1 / layers at the last; the initialisation uses it.
  double layers_left() const {
    return 1 - static_cast<double>(layer) / static_cast<double>(spec.layers);
  }
};

}  // namespace rwkvtrain
