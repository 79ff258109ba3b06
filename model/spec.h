#pragma once

#include <cstdint>
#include <string>

#include "model/architecture/model_spec.h"

// Functions that complete, check and describe a ModelSpec. They need the registry of mixers.

namespace rwkvtrain {

// The shape of RWKV-7 0.1B or GPT-2 124M, at another width. Its mixers are not yet resolved.
ModelSpec default_spec(const std::string& architecture, int64_t width);

// Returns the canonical form of a spec, so that two specs of one model compare equal: the shortest
// pattern of mixers, the default for each size that is missing, and no sizes of unused mixers.
ModelSpec resolve_mixers(ModelSpec spec);

// Throws an InputError that names the config key of an impossible shape.
void validate(const ModelSpec& spec);

// One line for the log: "12 layers of width 768, ...".
std::string describe(const ModelSpec& spec);

}  // namespace rwkvtrain
