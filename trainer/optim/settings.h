#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace rwkvtrain {

enum class OptimizerKind { AdamW, Muon };

// The numbers of the config's optimizer section, with their defaults.
struct OptimizerSettings {
  double lr = 6e-4;
  double lr_final = 6e-5;
  int64_t warmup_steps = 10;
  int64_t start_step = 0;  // steps of the schedule that were done elsewhere, before this run
  std::string schedule = "cosine";
  std::optional<int64_t> decay_steps;  // of wsd; unset is a fifth of the run
  double beta1 = 0.9;
  double beta2 = 0.99;
  double eps = 1e-18;
  double weight_decay = 0.001;
  double grad_clip = 1.0;  // 0 turns clipping off
  double embedding_lr_factor = 1;
  double vector_lr_factor = 1;
  double muon_momentum = 0.95;
  double muon_lr_factor = 1;
};

// A linear warm-up from 1% of lr, as in the official trainer, and then the schedule's fall to
// lr_final.
double learning_rate(const OptimizerSettings& settings, int64_t steps_done, double total_steps);

}  // namespace rwkvtrain
