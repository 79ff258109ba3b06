#pragma once

#include <optional>
#include <string>

#include "model/ops/collectives.h"

namespace rwkvtrain {

constexpr int kMaxRanks = 4096;

// Which rank this process is, and where it meets the others.
struct Placement {
  Membership ranks;
  int local_rank = 0;  // among those on this machine
  std::string address;
  int port = 0;
  bool own_launch = false;  // started by --gpus or --ranks
};

// Reads the environment variables of torchrun, mpirun or srun. Returns nothing unless they describe
// several ranks. `asks_for_ranks` says that --gpus or --ranks was given. Throws InputError for a
// variable that is missing or invalid.
std::optional<Placement> placement_from_environment(bool asks_for_ranks);

}  // namespace rwkvtrain
