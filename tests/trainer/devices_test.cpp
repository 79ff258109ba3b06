// What must hold on every device. The Gpu instances skip on a machine without one.

#include <unistd.h>

#include <cmath>
#include <csignal>

#include "base/random.h"
#include "model/io/safetensors.h"
#include "tests/trainer/needs_gpu.h"
#include "tests/trainer/tiny_run.h"

namespace rwkvtrain::test {
namespace {

struct Device {
  std::string name;
  std::string device;
  std::string precision;
  std::string optimizer = "adamw";
};

void PrintTo(const Device& device, std::ostream* stream) { *stream << device.name; }

class OnDevice : public TinyRun, public testing::WithParamInterface<Device> {
 protected:
  void SetUp() override {
    if (!on_gpu()) return;
    SKIP_WITHOUT_GPU(GetParam().precision);
  }

  static bool on_gpu() { return GetParam().device == "cuda"; }
  static Words device() {
    return {"run.device=" + GetParam().device, "run.precision=" + GetParam().precision,
            "optimizer.name=" + GetParam().optimizer};
  }
};

double distance(const StoredTensor& one, const StoredTensor& other) {
  const std::vector<double> from = one.values();
  const std::vector<double> to = other.values();
  double sum = 0;
  for (size_t i = 0; i < from.size(); ++i) sum += std::pow(to.at(i) - from[i], 2);
  return std::sqrt(sum);
}

using ReferenceSteps = OnDevice;

TEST_P(ReferenceSteps, FollowTheOfficialTrainer) {
  SKIP_WITHOUT_SHARED("reference/tiny.steps.json");
  const std::filesystem::path reference = shared_dir() / "reference";
  write_text(at("tiny.yaml"), R"(
run: {dir: run}
data: {order: documents, context: 80}
train: {steps: 12, batch: 3}
optimizer: {lr: 1e-3, lr_final: 1e-4, warmup_steps: 3, weight_decay: 0.1}
)");
  ASSERT_TRUE(
      succeeded(train(device() + Words{"model.load=" + (reference / "tiny.pth").string(),
                                       "data.train=" + (reference / "tiny-tokens").string()})));

  const Numbers expected = numbers_in(read_text(reference / "tiny.steps.json"));
  const std::vector<Numbers> steps = metrics();
  ASSERT_EQ(steps.size(), 12U);
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const std::string field : {"/lr", "/loss", "/grad_norm"}) {
      const double wanted = expected.at("/steps/" + std::to_string(step) + field);
      EXPECT_NEAR(steps[step].at(field), wanted, 1e-4 * wanted) << step << field;
    }
  }

  const TensorFile before = read_safetensors(reference / "tiny.safetensors");
  const TensorFile after = read_safetensors(at("run/checkpoints/step-00000012/model.safetensors"));
  int compared = 0;
  for (const auto& [pointer, wanted] : expected) {
    if (!pointer.starts_with("/moved/")) continue;
    const std::string name = pointer.substr(pointer.rfind('/') + 1);
    EXPECT_NEAR(distance(before.at(name), after.at(name)), wanted, 1e-4 * wanted) << name;
    ++compared;
  }
  EXPECT_GT(compared, 90);
}

using KilledRun = OnDevice;

TEST_P(KilledRun, EndsOnTheSameBits) {
  // Heads of 64 reach the tuned kernels. A GPU process is slow to start, so it is killed less
  // often.
  const int64_t steps = 150;
  const int kills = on_gpu() ? 4 : 20;
  Words settings = device() + Words{"model.layers=2",
                                    "train.steps=" + std::to_string(steps),
                                    "train.micro_batch=3",
                                    "checkpoint.every=4",
                                    "checkpoint.best=yes",
                                    "optimizer.lr=2e-3",
                                    "optimizer.skip_spikes=1.2",
                                    "run.max_bad_steps=100"};
  if (on_gpu()) {
    settings = settings + Words{"model.width=128", "model.head_size=64", "data.context=100"};
  }
  ASSERT_TRUE(succeeded(train(settings + Words{"run.dir=whole"})));

  Random random(7);
  int landed = 0;
  for (int kill = 0; kill < kills; ++kill) {
    const int64_t target = kill * steps / (kills + 1) + 1 + random.below(steps / kills);
    Process process(launch(settings));
    // Where the last process got that far already, this one dies while it is starting.
    process.wait_until([&] { return steps_logged() >= target; });
    usleep(static_cast<useconds_t>(random.below(3000)));
    process.signal(SIGKILL);
    const Outcome outcome = process.wait();
    landed += outcome.status == 128 + SIGKILL ? 1 : 0;
    ASSERT_TRUE(outcome.status == 128 + SIGKILL || succeeded(outcome)) << outcome.err;
    ASSERT_FALSE(mentions(outcome.err, {"damaged"})) << outcome.err;
  }
  EXPECT_GT(landed, 0);
  ASSERT_TRUE(succeeded(train(settings)));
  EXPECT_TRUE(same_bits("run", "whole"));
}

const Device kCpu{"Cpu", "cpu", "fp32"};
const Device kGpuFp32{"GpuFp32", "cuda", "fp32"};
const Device kGpuBf16{"GpuBf16", "cuda", "bf16"};
const Device kCpuMuon{"CpuMuon", "cpu", "fp32", "muon"};
const Device kGpuFp8Muon{"GpuFp8Muon", "cuda", "fp8", "muon"};

INSTANTIATE_TEST_SUITE_P(Devices, ReferenceSteps, testing::Values(kCpu, kGpuFp32),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Devices, KilledRun,
                         testing::Values(kCpu, kCpuMuon, kGpuFp32, kGpuBf16, kGpuFp8Muon),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rwkvtrain::test
