#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "model/architecture/model_spec.h"

namespace rwkvtrain {

class Branch;
struct Declaration;

// A mixer is the first half of a block, which passes information between tokens. This describes one
// kind, and is all that the config, the checkpoints and the model files know of it.
struct Mixer {
  // The config key model.MIXER.KEY, which the mixer reads with ModelSpec::mixer_size.
  struct Size {
    std::string key;
    int64_t highest;
    std::function<int64_t(const ModelSpec&)> by_default;  // may read the sizes listed before it
  };

  std::string name;
  std::unique_ptr<Branch> (*make)(const Declaration& block);
  std::vector<Size> sizes;
  // Optional. Throws an InputError for sizes that are in range but not supported.
  std::function<void(const ModelSpec&)> validate;

  std::string full_key(const Size& size) const { return size_key(name, size.key); }
};

const std::vector<Mixer>& all_mixers();

// Throws an InputError for a name that model.mixers does not know.
const Mixer& find_mixer(const std::string& name);

}  // namespace rwkvtrain
