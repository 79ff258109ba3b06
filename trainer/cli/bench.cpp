#include "trainer/cli/bench.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "base/json_line.h"
#include "base/log.h"
#include "trainer/bench/benchmark.h"
#include "trainer/cli/bench_decode.h"
#include "trainer/cli/results.h"
#include "trainer/load/model_source.h"
#include "trainer/run/training_plan.h"

namespace rwkvtrain {
namespace {

std::string bandwidth(double bytes_per_second) {
  return fixed(bytes_per_second * 1e-9, 0) + " GB/s";
}
std::string flop_rate(double per_second) {
  if (per_second < 1e12) return fixed(per_second * 1e-9, 0) + " GFLOP/s";
  return fixed(per_second * 1e-12, 2) + " TFLOP/s";
}

std::string operations_table(const BenchmarkResult& result, const DeviceRates& device) {
  const auto line = [](const auto& name, const auto& calls, const auto& time, const auto& share,
                       const auto& rate, const auto& of_device) {
    return concat("\n", std::left, std::setw(32), name, std::right, std::setw(7), calls,
                  std::setw(11), time, std::setw(9), share, std::setw(17), rate, std::setw(11),
                  of_device);
  };
  const auto percent = [](double share) { return fixed(100 * share, 1) + "%"; };
  std::string table = line("timed alone", "calls", "ms", "of step", "rate", "of device");
  for (const OperationTime& each : result.operations) {
    const bool products = each.flops > 0;
    const double rate = (products ? each.flops : each.bytes) / each.milliseconds * 1000;
    const double best = products ? device.flops_per_second : device.bytes_per_second;
    table += line(each.name, each.calls, fixed(each.milliseconds, 2),
                  percent(each.milliseconds / result.step_ms),
                  (products ? flop_rate : bandwidth)(rate), percent(rate / best));
  }
  return table;
}

std::string timeline_table(const std::vector<TimelineEntry>& timeline) {
  const auto line = [](const auto& name, const auto& ready, const auto& start, const auto& end) {
    return concat("\n", std::left, std::setw(32), name, std::right, std::setw(11), ready,
                  std::setw(11), start, std::setw(11), end);
  };
  std::string table = "\n" + line("ms into a step of rank 0", "computed", "sent from", "until");
  for (const auto& [name, time] : timeline) {
    table += line(name, fixed(time.ready, 2), fixed(time.start, 2), fixed(time.end, 2));
  }
  return table;
}

JsonFields timeline_json(const std::vector<TimelineEntry>& timeline) {
  JsonFields json = JsonFields::object();
  for (const auto& [name, time] : timeline) {
    json[name] = JsonFields{{"computed", time.ready}, {"start", time.start}, {"end", time.end}};
  }
  return json;
}

void bench(const BenchOptions& options, const Config& config, RankGroup& group) {
  const int ranks = group.ranks().count;
  if (options.timeline && ranks == 1) {
    throw InputError("--timeline shows the transfers between ranks. Add --gpus N or --ranks N");
  }
  apply_threads(config);
  const LanguageModel model(model_spec(config));
  const std::unique_ptr<Backend> backend = open_backend(config.run.device);
  const DeviceInfo device = room_for_rank(backend->info(), ranks, group.ranks_on_this_machine());
  require_same_device(group, device);
  const PlanRequest request = plan_request(config, ranks);
  const MemoryPlan plan =
      agree_on_plan(group, device, model, request, plan_memory(device, model, request));
  require_fit(plan, device, Purpose::Training);
  log_info("device: ", summarize(device, model.spec()));
  log_info("model: ", describe(model.spec()));
  log_info("step: ", config.train.batch, " x ", config.data.context, " tokens, micro-batch ",
           plan.shape.micro_batch, ", recompute ", plan.shape.recompute_name(),
           ranks > 1 ? concat(", over ", ranks, " ranks") : "");

  const BenchmarkResult result = [&] {
    Learner learner(*backend, model, plan.shape, group, config.optimizer.kind());
    return benchmark(learner, model.spec(), config.train.batch, config.data.context,
                     config.optimizer, options.steps);
  }();
  const std::vector<double> peaks = group.all_gather(static_cast<double>(backend->peak_bytes()));
  if (!group.leads()) return;
  const auto peak_bytes = static_cast<int64_t>(*std::max_element(peaks.begin(), peaks.end()));
  const double tokens_per_second =
      static_cast<double>(config.train.batch * config.data.context) / result.step_ms * 1000;
  const double matmul_ms = result.operations.front().milliseconds;

  if (options.json) {
    JsonFields operations = JsonFields::object();
    for (const OperationTime& each : result.operations) {
      operations[each.name] = each.milliseconds;
    }
    print_result(json_line({{"device", device.name},
                            {"precision", device.precision()},
                            {"tokens_per_second", tokens_per_second},
                            {"step_ms", result.step_ms},
                            {"matmul_only_ms", matmul_ms},
                            {"peak_memory_bytes", peak_bytes},
                            {"ranks", ranks},
                            {"micro_batch", plan.shape.micro_batch},
                            {"recompute", plan.shape.recompute_name()},
                            {"operations_ms", operations},
                            {"timeline_ms", timeline_json(result.timeline)}}));
    return;
  }
  const DeviceRates rates = measure_device(*backend);
  print_result(concat("device           ", device.name, ", ", device.precision(),
                      "\ntokens a second  ", with_commas(std::llround(tokens_per_second)),
                      "\nstep             ", fixed(result.step_ms, 2), " ms", "\nproducts alone   ",
                      fixed(matmul_ms, 2), " ms", "\npeak memory      ", human_bytes(peak_bytes),
                      "\ndevice reaches   ", bandwidth(rates.bytes_per_second), " from memory, ",
                      flop_rate(rates.flops_per_second), " in a large ", name_of(device.dtype),
                      " product\n", operations_table(result, rates),
                      options.timeline ? timeline_table(result.timeline) : ""));
}

}  // namespace

int run_bench(const BenchOptions& options) {
  if (options.decode) return run_bench_decode(options);
  if (options.steps < 1) throw InputError("--steps is ", options.steps, "; it must be at least 1");
  return run_on_ranks(
      options.ranks, load_config(options.config),
      [&](const Config& config, RankGroup& group) { bench(options, config, group); });
}

}  // namespace rwkvtrain
