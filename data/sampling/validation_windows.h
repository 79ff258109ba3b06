#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/sampling/sampler.h"
#include "data/tokens/batch.h"

namespace rwkvtrain {

struct WindowChoice {
  int64_t context = 0;
  int64_t windows = INT64_MAX;  // the most to take, though every source gets at least one
  // The documents and packed orders give rows as they do in training; the others, consecutive ones.
  Order order = Order::Sequential;
  // Whether the end-of-document token is read before a text file, so that its first token is
  // scored.
  bool starts_texts = false;
};

// The rows of a corpus that validation and `eval` score. Each source gets an equal share of them,
// or all that it has. The corpus must outlive this.
class ValidationWindows {
 public:
  // Throws InputError if no target in them counts.
  ValidationWindows(const Corpus& corpus, const WindowChoice& choice);

  int64_t count() const { return first_windows_.back(); }
  // Windows `first` onwards: `sequences` of them, or fewer at the end.
  Batch batch(int64_t first, int64_t sequences) const;

  // Whether the windows are simply the corpus's first consecutive ones, which is the same choice in
  // every data version.
  bool are_first_of_stream() const { return are_first_of_stream_; }
  // For the log: what no window holds of the sources that are scored whole, for the first few.
  std::vector<std::string> left_out() const;

 private:
  const Corpus& corpus_;
  int64_t context_;
  std::vector<std::unique_ptr<Sampler>> samplers_;  // one for each source that has a target
  std::vector<std::string> names_;
  std::vector<int64_t> first_windows_{0};  // of each of those, and then the total
  bool are_first_of_stream_;
};

}  // namespace rwkvtrain
