#include "trainer/dist/launch.h"

#include <algorithm>
#include <cstdlib>

#include "base/errors.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/signals.h"
#include "cuda/backend.h"
#include "trainer/config/keys.h"
#include "trainer/config/version.h"
#include "trainer/dist/local_launch.h"
#include "trainer/dist/rendezvous.h"
#include "trainer/dist/tcp.h"

namespace rwkvtrain {
namespace {

using Work = std::function<void(const Config&, RankGroup&)>;

void require_divisible(int64_t batch, int ranks) {
  if (batch % ranks == 0) return;
  const int64_t below = batch / ranks * ranks;
  throw InputError(
      "train.batch is {} sequences over all ranks, which {} ranks cannot share equally. Set it to "
      "{}{}",
      batch, ranks, below > 0 ? formatted("{} or ", below) : "", below + ranks);
}

void require_same_config(const Config& config, RankGroup& group) {
  group.require_same({{"rwkvtrain", version()}}, "Install the same version on every machine");
  std::map<std::string, std::string> settings;
  for (const Key& key : all_keys()) {
    // Paths may differ between machines. What they lead to is compared once it is open.
    const bool is_path = key.on_resume == OnResume::ByContent || key.name == "data.validation" ||
                         key.name == "run.dir";
    if (!is_path && key.name != "run.threads") settings[key.name] = key.print(config);
  }
  group.require_same(settings, "Give every rank the same config and overrides");
}

void take_share_of_machine(const Config& config, const Placement& placement, RankGroup& group) {
  set_thread_count(std::max(1, thread_count() / group.ranks_on_this_machine()));
  if (config.run.device.device == "cpu") return;
  const int cards = cuda::card_count();
  if (cards == 0) return;  // opening the device says why, or takes the CPU
  // A scheduler may show each rank only its own GPU.
  const int index = cards == 1 && !placement.own_launch ? 0 : placement.local_rank;
  if (const int needed = placement.own_launch ? placement.ranks.count : index + 1; needed > cards) {
    throw InputError(
        "the ranks on this machine need {} GPUs, and it shows {}. Start fewer, or see nvidia-smi "
        "and CUDA_VISIBLE_DEVICES",
        needed, cards);
  }
  cuda::require_nccl();
  cuda::select_card(index);
}

// NCCL opens listening sockets of its own. A variable that the user has set is left as it is.
void limit_nccl_sockets(bool all_on_this_machine) {
  if (all_on_this_machine) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  setenv("NCCL_RAS_ENABLE", "0", 0);  // a status service that answers any local user
}

bool leads_to_another_machine(const Connection& connection) {
  return connection.is_open() && !stays_on_this_machine(connection.socket());
}

int run_rank(Rendezvous& rendezvous, const Config& config, const Work& work) {
  const Placement& placement = rendezvous.placement();
  if (placement.ranks.own != 0) {
    silence_log();
    silence_stop_signals();
  }
  const Timeouts timeouts{config.run.rank_timeout, config.run.busy_timeout};
  auto connections = rendezvous.meet(timeouts.rank);
  if (!connections) {
    log_info("stopped before all ranks had met; nothing was changed");
    return 0;
  }
  const bool has_remote_peer =
      std::any_of(connections->begin(), connections->end(), leads_to_another_machine);
  ControlPlane plane(placement, std::move(*connections), timeouts);
  RankGroup group(placement.ranks, &plane);
  try {
    require_same_config(config, group);
    require_divisible(config.train.batch, placement.ranks.count);
    limit_nccl_sockets(!group.any(has_remote_peer));
    take_share_of_machine(config, placement, group);
    work(config, group);
    group.barrier();
    return 0;
  } catch (const InputError& error) {
    plane.fail(2, error.what());
  } catch (const std::bad_alloc&) {
    plane.fail(2, "out of host memory. Start fewer ranks on a machine, or choose a smaller model");
  } catch (const std::exception& error) {
    plane.fail(1, error.what());
  }
  const Failure failure = *plane.failure();
  if (failure.ours_to_log) write_log(LogLevel::Error, failure.message);
  return failure.status;
}

}  // namespace

int apply_rank_options(const RankOptions& options, Config& config) {
  if (options.gpus && options.cpu_ranks) {
    throw InputError("--gpus and --ranks were both given. --ranks is for the CPU: leave one out");
  }
  const char* flag = options.gpus ? "--gpus" : "--ranks";
  const int64_t count = options.gpus.value_or(options.cpu_ranks.value_or(1));
  if (count < 1 || count > kMaxRanks) {
    throw InputError("{} is {}; it must be from 1 to {}", flag, count, kMaxRanks);
  }
  if (options.cpu_ranks || options.gpus) {
    const std::string wanted = options.gpus ? "cuda" : "cpu";
    std::string& device = config.run.device.device;
    if (device != "auto" && device != wanted) {
      throw InputError("{} is {}, but run.device is {}. Set run.device={}, or use {} instead", flag,
                       count, device, wanted, options.gpus ? "--ranks" : "--gpus");
    }
    device = wanted;
  }
  require_divisible(config.train.batch, static_cast<int>(count));
  return static_cast<int>(count);
}

int run_on_ranks(const RankOptions& options, Config config, const Work& work) {
  const int count = apply_rank_options(options, config);
  const bool asks_for_ranks = options.gpus || options.cpu_ranks;
  if (const std::optional<Placement> placement = placement_from_environment(asks_for_ranks)) {
    // Refused even if the counts agree: --gpus 8 on each of eight machines means 64 ranks.
    if (asks_for_ranks) {
      throw InputError(
          "a launcher has started this as one of {} ranks, and {} asks for {}. Leave that option "
          "out, and have the launcher start a process a GPU",
          placement->ranks.count, options.gpus ? "--gpus" : "--ranks", count);
    }
    Rendezvous rendezvous(*placement, config.run.dir);
    return run_rank(rendezvous, config, work);
  }
  if (count > 1) {
    return launch_locally(
        count, [&](Rendezvous& rendezvous) { return run_rank(rendezvous, config, work); });
  }
  RankGroup alone;
  work(config, alone);
  return 0;
}

}  // namespace rwkvtrain
