#include "model/mixers/registry.h"

#include "base/errors.h"
#include "base/files.h"
#include "model/mixers/attention.h"
#include "model/mixers/gated_deltanet.h"
#include "model/mixers/gdn2.h"
#include "model/mixers/rwkv7.h"

namespace rwkvtrain {

const std::vector<Mixer>& all_mixers() {
  static const std::vector<Mixer> mixers{
      rwkv7_mixer(),
      gated_deltanet_mixer(),
      gdn2_mixer(),
      attention_mixer(),
  };
  return mixers;
}

const Mixer& find_mixer(const std::string& name) {
  std::string known;
  for (const Mixer& mixer : all_mixers()) {
    if (mixer.name == name) return mixer;
    known += formatted("{}{}", known.empty() ? "" : ", ", mixer.name);
  }
  throw InputError("model.mixers names '{}', which is not a mixer; choose from: {}",
                   printable(name), known);
}

}  // namespace rwkvtrain
