#include "trainer/dist/placement.h"

#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdlib>

#include "base/files.h"

namespace rwkvtrain {
namespace {

struct Variables {
  const char* count;
  const char* rank;
  const char* local_rank;
};

// The innermost launcher first: torchrun and mpirun may themselves run under Slurm.
constexpr std::array kLaunchers{
    Variables{"WORLD_SIZE", "RANK", "LOCAL_RANK"},
    Variables{"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"},
    Variables{"PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID"},
    Variables{"SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"},
    Variables{"SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID"},
};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_set(const char* name) { return !variable(name).empty(); }

int number(const char* name, int lowest, int highest) {
  const std::string text = variable(name);
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != '\0' || value < lowest || value > highest) {
    throw InputError("the environment variable {} is '{}'; set it to a whole number from {} to {}",
                     name, printable(text), lowest, highest);
  }
  return value;
}

// `srun --ntasks 8 --pty bash` gives its shell the variables of task 0 of 8, though the other tasks
// never run what is typed there. A launch of several ranks has MASTER_ADDR, and no terminal.
bool is_in_srun_shell(bool asks_for_ranks) {
  if (variable("SLURM_PROCID") != "0" || variable("SLURM_TASK_PID") == std::to_string(getpid())) {
    return false;
  }
  const bool has_terminal = is_set("SLURM_PTY_PORT");
  const bool has_address = is_set("MASTER_ADDR");
  return asks_for_ranks ? has_terminal || !has_address : has_terminal && !has_address;
}

bool is_in_use(const Variables& launcher, bool asks_for_ranks) {
  // srun sets the PMI variables too, but not MPI_LOCALRANKID.
  const bool is_from_srun =
      std::string_view(launcher.rank).starts_with("SLURM") ||
      (std::string_view(launcher.rank).starts_with("PMI") && !is_set(launcher.local_rank));
  if (is_from_srun && is_in_srun_shell(asks_for_ranks)) return false;
  // A batch script has SLURM_NTASKS too, though it is one process.
  if (launcher.count == std::string_view("SLURM_NTASKS") &&
      (asks_for_ranks || !is_set("MASTER_ADDR"))) {
    return false;
  }
  return is_set(launcher.count) && is_set(launcher.rank);
}

Placement read_placement(const Variables& launcher, int count) {
  for (const char* name : {"MASTER_ADDR", "MASTER_PORT"}) {
    if (is_set(name)) continue;
    throw InputError(
        "{} is {}, but {} is not set. Give every rank the name of rank 0's machine in MASTER_ADDR, "
        "and a free port in MASTER_PORT",
        launcher.count, count, name);
  }
  // torchrun's own store listens on MASTER_PORT.
  const int shift = is_set("TORCHELASTIC_RUN_ID") || is_set("TORCHELASTIC_USE_AGENT_STORE") ? 1 : 0;
  const int rank = number(launcher.rank, 0, count - 1);
  int local_rank = rank;
  for (const char* name : {"SLURM_LOCALID", launcher.local_rank}) {
    if (is_set(name)) local_rank = number(name, 0, kMaxRanks - 1);
  }
  return {.ranks = {rank, count},
          .local_rank = local_rank,
          .address = variable("MASTER_ADDR"),
          .port = number("MASTER_PORT", 1, 65535 - shift) + shift};
}

}  // namespace

std::optional<Placement> placement_from_environment(bool asks_for_ranks) {
  for (const Variables& launcher : kLaunchers) {
    if (!is_in_use(launcher, asks_for_ranks)) continue;
    const int count = number(launcher.count, 1, kMaxRanks);
    return count > 1 ? std::optional(read_placement(launcher, count)) : std::nullopt;
  }
  return {};
}

}  // namespace rwkvtrain
