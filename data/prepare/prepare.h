#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "data/prepare/options.h"
#include "data/prepare/output.h"
#include "data/prepare/piece.h"

namespace rwkvtrain {

struct PrepareProgress {
  bool reading = true;          // or else shuffling and splitting
  std::optional<double> share;  // of that work; unknown for a pipe
  int64_t stored_bytes = 0;
  int64_t documents = 0;
  int64_t tokens = 0;
};

struct PrepareHooks {
  std::function<void(const PrepareProgress&)> progress = [](const PrepareProgress&) {};
  std::function<void()> check_stop = [] {};  // stops the work by throwing, on any thread
};

struct Prepared {
  std::vector<PreparedSet> sets;  // for training, and then any for validation
  std::string stale_validation;
  Faults skipped_records;
  Faults foreign_files;
  Faults doubtful_texts;
  RecordNotes notes;
};

// Tokenizes the inputs into binidx on all threads; the files do not depend on how many there are.
// Throws InputError or WriteError, and then has written nothing.
Prepared prepare(const PrepareOptions& options, const PrepareHooks& hooks = {});

}  // namespace rwkvtrain
