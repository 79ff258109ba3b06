#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/language_model.h"
#include "model/parameters/weights.h"

namespace rwkvtrain::test {

using Values = std::vector<double>;
using NamedValues = std::map<std::string, Values>;

// |actual - expected| / |expected|; infinite for a NaN, and zero when both are all zero.
double relative_error(const Values& actual, const Values& expected);

// Four different ranks, an FFN that is not four widths, and an odd vocabulary.
ModelSpec awkward_spec(int64_t layers, int64_t heads, int64_t head_size);

// What one pass is given, on the host. States are by their names in the StateTable.
struct Example {
  int64_t sequences = 0;
  int64_t time = 0;
  Values tokens;
  Values targets;
  Values resets;  // may be empty, like the two below
  NamedValues state_in;
  NamedValues d_state_out;
  double loss_scale = 1;

  // Random in every part but the resets, with some targets that do not count.
  static Example random(const LanguageModel& model, int64_t sequences, int64_t time, uint64_t seed);

  // Some of the sequences, and some of their positions; the states' rows are kept as they are.
  Example part(int64_t first_sequence, int64_t sequence_count, int64_t start, int64_t length) const;
};

struct PassOutcome {
  Values losses;
  Values logits;
  NamedValues gradients;
  NamedValues state_out;
  NamedValues d_state_in;
};

struct RunOptions {
  Purpose purpose = Purpose::Training;
  bool recompute = false;
  bool keep_gradients = false;  // add to those of the run before
  int64_t chunk_bytes = kLogitChunkBytes;
};

// Fills a GPU's stack with NaNs, which show a read of what was never written. initcheck cannot: on
// Hopper it seems to miss cuBLAS's writes, and reports the first kernel that reads a product.
void poison(Backend& backend, const Tensor& region);

PassOutcome run_model(const LanguageModel& model, const WeightStore& weights,
                      const Example& example, const RunOptions& options = {});

}  // namespace rwkvtrain::test
